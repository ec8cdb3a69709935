# Two privileged namespaces on OpenShift. docs/namespace-labels.md says how this meets OpenShift's own label syncer.
apiVersion: rootgraft.dev/v1
kind: NamespaceLabelPolicy
metadata:
  name: openshift-node-agent
spec:
  match:
    names: [openshift-node-agent]
  labels:
  - {key: security.openshift.io/scc.podSecurityLabelSync, value: "true"}
  - {key: pod-security.kubernetes.io/enforce, value: privileged}
  - {key: pod-security.kubernetes.io/audit, value: privileged}
  - {key: pod-security.kubernetes.io/warn, value: privileged}
  # The syncer has the last word here, so it is neither refused nor overwritten.
  exempt:
    users: ["system:serviceaccount:openshift-infra:podsecurity-admission-label-syncer-controller"]
  existing: AddMissing
---
apiVersion: rootgraft.dev/v1
kind: NamespaceLabelPolicy
metadata:
  name: node-agent
spec:
  match:
    names: [node-agent]
  labels:
  - {key: security.openshift.io/scc.podSecurityLabelSync, value: "false"}
  - {key: pod-security.kubernetes.io/enforce, value: privileged}
  - {key: pod-security.kubernetes.io/audit, value: privileged}
  - {key: pod-security.kubernetes.io/warn, value: privileged}
  existing: Overwrite
