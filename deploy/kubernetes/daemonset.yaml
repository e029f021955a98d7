apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profiler-daemon
  labels:
    app.kubernetes.io/name: profiler-daemon
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: profiler-daemon
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: profiler-daemon
    spec:
      # To see every process. Through /proc it also gives their files, and the node's own, which name the pods.
      # So it needs neither the node's root as a volume nor the cluster's API.
      hostPID: true
      automountServiceAccountToken: false
      # A Service named "profiler" would otherwise set PROFILER_* variables.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - { key: kubernetes.io/arch, operator: In, values: [amd64, arm64] }
      tolerations:
        - operator: Exists
      containers:
        - name: profiler-daemon
          image: profiler-daemon
          env:
            # Profiles stay on the pod's loopback, where `kubectl port-forward` reaches them.
            # ../kubernetes-tls opens them to the cluster.
            - name: PROFILER_METRICS_LISTEN
              value: 0.0.0.0:6071 # In a cluster with IPv6 alone: "[::]:6071"
            - name: PROFILER_TOKEN_FILE
              value: /etc/profiler-daemon/token
            - name: PROFILER_NODE
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 6071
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
          resources:
            # For eight busy CPUs. docs/operating/resource-limits.md has the rule.
            requests: { cpu: 25m, memory: 128Mi }
            # A last resort, well above the default of PROFILER_MEMORY. Raise the two together.
            limits: { cpu: "1", memory: 512Mi }
          securityContext:
            # Kubernetes gives no other user the capabilities that it adds.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile: { type: RuntimeDefault }
            # A runtime's default profile lets a container read only processes under that same profile.
            appArmorProfile: { type: Unconfined }
            # The same holds for SELinux's container_t.
            seLinuxOptions: { type: spc_t }
            capabilities:
              drop: [ALL]
              add:
                - BPF # To load BPF programs.
                - PERFMON # To open a clock on each CPU, and to attach to the scheduler's tracepoints.
                - SYS_PTRACE # To read the mappings of other processes, and a JVM's memory.
                - DAC_READ_SEARCH # To read other users' programs and libraries.
                - CHECKPOINT_RESTORE # To read deleted files through /proc/PID/map_files.
                - SYSLOG # To read addresses in /proc/kallsyms, and so name kernel frames.
                - SYS_ADMIN # To put the thread hooks into JVMs; on Debian and Ubuntu, for the clocks too.
                - IPC_LOCK # To map perf's buffers when root's other processes have used up their shared allowance.
          volumeMounts:
            - name: token
              mountPath: /etc/profiler-daemon
              readOnly: true
            - name: history
              mountPath: /var/lib/profiler-daemon
      volumes:
        - name: token
          secret:
            secretName: profiler-token
            defaultMode: 0400
        # It outlasts the pod, and takes up to PROFILER_DISK: 1GiB by default. Its files are root's alone.
        - name: history
          hostPath:
            # Not the folder of the Debian package, which belongs to that one's user.
            path: /var/lib/profiler-daemon-pod
            type: DirectoryOrCreate
