# A trust-manager Bundle as a policy. Each comment names the Bundle's field.
# There is no `target`: once this is Ready, take the Bundle's mounts and variables out of your workloads.
apiVersion: rootgraft.dev/v1
kind: ClusterTrustPolicy
metadata:
  name: bundle
spec:
  sourceNamespace: cert-manager                     # trust-manager's trust namespace
  namespaceSelector:                                # target.namespaceSelector
    matchLabels: {trust: enabled}
  publicRoots: Always                               # useDefaultCAs: true
  sources:
  - configMap: {name: corp-roots, keys: [root.pem]} # configMap: {name, key}
  - secret: {name: internal-ca}                     # secret: {name, includeAllKeys: true}
