# Every team's namespace names who pays for it and whom to ask. Neither has a default, so a new namespace must bring both.
apiVersion: rootgraft.dev/v1
kind: NamespaceLabelPolicy
metadata: {name: cost-centre}
spec:
  match: {names: ["team-*"]}
  labels:
  - {key: cost-centre, alsoAllow: ["cc-*"]}
  annotations:
  - {key: example.com/owner, alsoAllow: ["*@example.com"]}
  forbiddenAnnotations: ["scheduler.alpha.kubernetes.io/*"]
