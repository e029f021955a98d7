# ../kubernetes, with profiles served to the cluster's network over TLS.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: profiler
resources:
  - ../kubernetes
patches:
  - path: daemonset.yaml
# A PEM chain and its key. The Secret's name holds a hash, so a new certificate restarts the pods.
secretGenerator:
  - name: profiler-tls
    type: kubernetes.io/tls
    files:
      - tls.crt
      - tls.key
