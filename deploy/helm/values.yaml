# A Secret is given by name, so that no secret is kept in the release. After you change one, run
# `kubectl rollout restart` on the DaemonSet.

image:
  # Required: where you pushed the image of deploy/Dockerfile, such as registry.example/profiler-daemon.
  repository: ""
  # By default the chart's appVersion.
  tag: ""
  # The names of Secrets for the registry.
  pullSecrets: []

# The Secret whose key `token` every client must send. It shows every process of every node.
tokenSecret: profiler-token

tls:
  # A Secret of type kubernetes.io/tls. With one, port 6070 is open to the cluster. Without, it is on the pod's
  # loopback, where `kubectl port-forward` reaches it.
  secret: ""

# For a cluster that has IPv6 alone.
ipv6: false

history:
  # hostPath outlasts the pod, emptyDir outlasts only the container, and memory writes no file.
  storage: hostPath
  # The node's folder. Not that of the Debian package or the rpm, which belongs to their user.
  hostPath: /var/lib/profiler-daemon-pod
  # The most that the folder takes, such as 4GiB. By default 1GiB.
  disk: ""
  # How long samples are kept, such as 7d. By default 30d, or 24h in memory.
  retention: ""

# A back end is on if it has a URL. Each of its Secrets is given as {name: NAME, key: KEY}.
pyroscope:
  url: ""
  tenant: ""
  # Basic authentication takes both.
  user: ""
  passwordSecret: {}
  # A bearer token.
  tokenSecret: {}
  # One `Name: value` to a line.
  headersSecret: {}

otlp:
  url: ""
  # http or grpc. By default grpc for port 4317.
  protocol: ""
  tenant: ""
  user: ""
  passwordSecret: {}
  tokenSecret: {}
  headersSecret: {}

push:
  # The only certificates to trust, as PEM: {name: NAME, key: KEY}.
  caSecret: {}
  # Serve no profiles, and so need no tokenSecret.
  only: false

# Any other flag of `serve`, as its variable: {PROFILER_EXCLUDE_NAMESPACE: kube-system}.
env: {}

# For the Prometheus Operator, whose CRD must be installed.
podMonitor:
  enabled: false
  # By default Prometheus's own.
  interval: ""
  # What your Prometheus's podMonitorSelector asks for.
  labels: {}

# Adds SecurityContextConstraints that admit this pod, and a service account that alone may use them.
openshift: false

resources:
  # For eight busy CPUs. docs/operating/resource-limits.md has the rule.
  requests: { cpu: 25m, memory: 128Mi }
  # A last resort, well above the default of PROFILER_MEMORY. Raise the two together.
  limits: { cpu: "1", memory: 512Mi }

nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
priorityClassName: ""
podLabels: {}
podAnnotations: {}
