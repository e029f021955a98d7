{{/* The daemon's variables, and the Secrets that they point into, as YAML. It takes the values. */}}
{{- define "profiler.settings" -}}
{{- $any := .ipv6 | ternary "[::]" "0.0.0.0" -}}
{{- $env := dict "METRICS_LISTEN" (printf "%s:6071" $any) "DISK" .history.disk "HISTORY" .history.retention -}}
{{- $secrets := dict -}}

{{- if eq .history.storage "memory" -}}
  {{- $_ := set $env "DATA_DIR" "none" -}}
{{- end -}}
{{- if .push.only -}}
  {{- $_ := set $env "PUSH_ONLY" "true" -}}
{{- else -}}
  {{- $_ := set $env "TOKEN_FILE" "/etc/profiler-daemon/token" -}}
  {{- $_ := set $secrets "token" (dict "name" .tokenSecret "folder" "/etc/profiler-daemon") -}}
{{- end -}}
{{- with .tls.secret -}}
  {{- $_ := set $env "LISTEN" (printf "%s:6070" $any) -}}
  {{- $_ := set $env "TLS_CERT" "/etc/profiler-daemon-tls/tls.crt" -}}
  {{- $_ := set $env "TLS_KEY" "/etc/profiler-daemon-tls/tls.key" -}}
  {{- $_ := set $secrets "tls" (dict "name" . "folder" "/etc/profiler-daemon-tls") -}}
{{- end -}}

{{- $files := dict "push-ca" .push.caSecret -}}
{{- range $name, $it := pick . "pyroscope" "otlp" -}}
  {{- range $key, $value := pick $it "url" "protocol" "tenant" "user" -}}
    {{- $_ := set $env (printf "%s_%s" $name $key | upper) $value -}}
  {{- end -}}
  {{- range list "password" "token" "headers" -}}
    {{- $_ := set $files (printf "%s-%s" $name .) (get $it (printf "%sSecret" .)) -}}
  {{- end -}}
{{- end -}}
{{- range $volume, $secret := $files -}}
  {{- if $secret -}}
    {{- $folder := printf "/etc/profiler-daemon-%s" $volume -}}
    {{- $_ := set $env (printf "%s_FILE" $volume | replace "-" "_" | upper) (printf "%s/%s" $folder $secret.key) -}}
    {{- $_ := set $secrets $volume (dict "name" $secret.name "key" $secret.key "folder" $folder) -}}
  {{- end -}}
{{- end -}}

{{- $all := dict -}}
{{- range $name, $value := $env -}}
  {{- if $value -}}
    {{- $_ := set $all (printf "PROFILER_%s" $name) $value -}}
  {{- end -}}
{{- end -}}
{{- range $name, $value := .env -}}
  {{- if or (hasKey $all $name) (has $name (list "PROFILER_NODE" "PROFILER_DATA_DIR" "PROFILER_LISTEN")) -}}
    {{- fail (printf "env.%s is the chart's to set: see values.yaml for its value" $name) -}}
  {{- end -}}
  {{- $_ := set $all $name $value -}}
{{- end -}}
{{- toYaml (dict "env" $all "secrets" $secrets) -}}
{{- end -}}

{{/* Why the daemon needs each is in ../kubernetes/daemonset.yaml. */}}
{{- define "profiler.capabilities" -}}
[BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, CHECKPOINT_RESTORE, SYSLOG, SYS_ADMIN, IPC_LOCK]
{{- end -}}
