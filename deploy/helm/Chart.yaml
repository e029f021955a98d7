apiVersion: v2
name: profiler-daemon
description: An always-on CPU profiler for every node, built on eBPF
type: application
version: 0.1.0
appVersion: 0.1.0
# For appArmorProfile. The suffix admits clouds' versions, such as 1.30.2-eks.
kubeVersion: ">=1.30.0-0"
