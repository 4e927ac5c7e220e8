# What a node's first container needs to keep autoscalers from removing its machine.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: aenv-node
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: aenv-node
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: aenv-node
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: aenv-node}
subjects:
  - {kind: ServiceAccount, name: aenv-node}
---
# A role cannot name the fields that it may change, so this does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: aenv-node
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: aenv-node
      expression: request.userInfo.username.matches('^system:serviceaccount:[^:]+:aenv-node$')
  variables:
    - name: ours
      expression: "['cluster-autoscaler.kubernetes.io/scale-down-disabled', 'karpenter.sh/do-not-disrupt']"
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: aenv-node may only keep autoscalers from removing a machine
      expression: >-
        object.?spec == oldObject.?spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        variables.before.all(key, key in variables.after) &&
        variables.after.all(key, key in variables.ours ? variables.after[key] == 'true' :
          key in variables.before && variables.before[key] == variables.after[key])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: aenv-node
spec:
  policyName: aenv-node
  validationActions: [Deny]
