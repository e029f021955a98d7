{{- if .Values.openshift -}}
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "profiler.constraints" . }}
  labels:
    {{- include "profiler.labels" . | nindent 4 }}
priority: 0
allowHostPID: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: false
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
allowedCapabilities: {{ include "profiler.capabilities" . }}
defaultAddCapabilities: []
requiredDropCapabilities: [ALL]
seccompProfiles: [runtime/default]
runAsUser: { type: MustRunAs, uid: 0 }
{{- /* MustRunAs would also demand the namespace's level, which the pod cannot know. */}}
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
allowHostDirVolumePlugin: {{ eq .Values.history.storage "hostPath" }}
volumes: {{ without (list .Values.history.storage "secret") "memory" | toJson }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ include "profiler.constraints" . }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "profiler.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "profiler.name" . }}
    namespace: {{ quote .Release.Namespace }}
{{- end }}
