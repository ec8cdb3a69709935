# A team's build pods push to a registry with a private CA. The namespace's own admin can apply this.
# It reaches tools inside pods, such as crane, skopeo and buildah. The kubelet's pulls use the node's trust.
#   kubectl -n builds create secret generic registry-ca --from-file=ca.crt
apiVersion: rootgraft.dev/v1
kind: TrustPolicy
metadata:
  name: registry
  namespace: builds
spec:
  podSelector:
    matchLabels: {role: builder}
  sources:
  - secret: {name: registry-ca, keys: [ca.crt]}
