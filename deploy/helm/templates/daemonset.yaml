{{- /* With the default values, the pod is that of ../kubernetes/daemonset.yaml, which gives the reasons. */ -}}
{{- include "profiler.check" .Values -}}
{{- $settings := include "profiler.settings" .Values | fromYaml -}}
{{- $storage := .Values.history.storage -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "profiler.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "profiler.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "profiler.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- if .Values.openshift }}
      {{- $_ := set $annotations "openshift.io/required-scc" (include "profiler.constraints" .) }}
      {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      hostPID: true
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- if .Values.openshift }}
      serviceAccountName: {{ include "profiler.name" . }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      tolerations: {{ toJson .Values.tolerations }}
      containers:
        - name: profiler-daemon
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          env:
            {{- range $name, $value := $settings.env }}
            - name: {{ quote $name }}
              {{- /* A number in a file of values is a float, and a large one would get an exponent. */}}
              value: {{ kindIs "float64" $value | ternary (int64 $value) $value | quote }}
            {{- end }}
            - name: PROFILER_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 6071
            {{- if .Values.tls.secret }}
            - name: https
              containerPort: 6070
            {{- end }}
          startupProbe:
            httpGet: { path: /readyz, port: metrics }
            periodSeconds: 2
            failureThreshold: 30
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
            periodSeconds: 20
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            appArmorProfile: { type: Unconfined }
            seLinuxOptions: { type: spc_t }
            capabilities:
              drop: [ALL]
              add: {{ include "profiler.capabilities" . }}
          volumeMounts:
            {{- range $volume, $secret := $settings.secrets }}
            - name: {{ $volume }}
              mountPath: {{ $secret.folder }}
              readOnly: true
            {{- end }}
            {{- if ne $storage "memory" }}
            - name: history
              mountPath: /var/lib/profiler-daemon
            {{- end }}
      volumes:
        {{- range $volume, $secret := $settings.secrets }}
        - name: {{ $volume }}
          secret:
            secretName: {{ quote $secret.name }}
            defaultMode: 0400
            {{- with $secret.key }}
            items:
              - { key: {{ quote . }}, path: {{ quote . }} }
            {{- end }}
        {{- end }}
        {{- if eq $storage "hostPath" }}
        - name: history
          hostPath:
            path: {{ quote .Values.history.hostPath }}
            type: DirectoryOrCreate
        {{- else if eq $storage "emptyDir" }}
        - name: history
          emptyDir: {}
        {{- end }}
