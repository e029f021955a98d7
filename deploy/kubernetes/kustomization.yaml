apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: profiler
resources:
  - namespace.yaml
  - daemonset.yaml
# Name the registry that you pushed the image to.
images:
  - name: profiler-daemon
    newName: registry.example/profiler-daemon
    newTag: 0.1.0
# (umask 077; openssl rand -hex 32 >token). The Secret's name holds a hash, so a new token restarts the pods.
secretGenerator:
  - name: profiler-token
    files:
      - token
