{{/* What values.schema.json cannot say. It takes the values. */}}
{{- define "profiler.check" -}}
{{- if not .image.repository -}}
  {{- fail "no image is published: build deploy/Dockerfile, push it, and set image.repository" -}}
{{- end -}}
{{- range $name, $it := pick . "pyroscope" "otlp" -}}
  {{- if and (not $it.url) (compact (values $it)) -}}
    {{- fail (printf "the %s values have no server: set %s.url" $name $name) -}}
  {{- else if ne (empty $it.user) (empty $it.passwordSecret) -}}
    {{- fail (printf "%s.user and %s.passwordSecret go together: set both" $name $name) -}}
  {{- else if and $it.user $it.tokenSecret -}}
    {{- fail (printf "%s has a user and a tokenSecret: set only one" $name) -}}
  {{- end -}}
{{- end -}}
{{- if and .push.only (not .pyroscope.url) (not .otlp.url) -}}
  {{- fail "with push.only, profiles would reach nobody: set pyroscope.url or otlp.url" -}}
{{- else if and .push.only .tls.secret -}}
  {{- fail "with push.only, no profiles are served: leave tls.secret empty" -}}
{{- else if and (not .push.only) (not .tokenSecret) -}}
  {{- fail "profiles show every process of every node: set tokenSecret, or push.only" -}}
{{- else if and (eq .history.storage "memory") .history.disk -}}
  {{- fail "history.disk limits a folder, and history.storage is memory: leave it empty" -}}
{{- else if pick (.podLabels | default dict) "app.kubernetes.io/name" "app.kubernetes.io/instance" -}}
  {{- fail "podLabels would change the labels that select the pods: choose other keys" -}}
{{- end -}}
{{- end -}}
