apiVersion: v1
kind: Namespace
metadata:
  name: profiler
  labels:
    # The lower levels forbid hostPID and the daemon's capabilities.
    pod-security.kubernetes.io/enforce: privileged
