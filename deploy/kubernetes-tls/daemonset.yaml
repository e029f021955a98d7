apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: profiler-daemon
spec:
  template:
    spec:
      containers:
        - name: profiler-daemon
          env:
            - name: PROFILER_LISTEN
              value: 0.0.0.0:6070 # In a cluster with IPv6 alone: "[::]:6070"
            - name: PROFILER_TLS_CERT
              value: /etc/profiler-daemon-tls/tls.crt
            - name: PROFILER_TLS_KEY
              value: /etc/profiler-daemon-tls/tls.key
          ports:
            - name: https
              containerPort: 6070
          volumeMounts:
            - name: tls
              mountPath: /etc/profiler-daemon-tls
              readOnly: true
      volumes:
        - name: tls
          secret:
            secretName: profiler-tls
            defaultMode: 0400
