apiVersion: v1
kind: Namespace
metadata:
  name: aenv
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# Some providers admit critical pods only to a namespace that has a quota for them. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: aenv-node
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
