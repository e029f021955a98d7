{{- define "profiler.name" -}}
{{- contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "profiler.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "profiler.labels" -}}
{{ include "profiler.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "profiler.metadata" -}}
name: {{ include "profiler.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "profiler.labels" . | nindent 2 }}
{{- end -}}

{{/* Constraints belong to no namespace, so their name has the release's. */}}
{{- define "profiler.constraints" -}}
{{ .Release.Namespace }}-{{ include "profiler.name" . }}
{{- end -}}
