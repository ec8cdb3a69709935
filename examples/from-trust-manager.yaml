# A trust-manager Bundle as a policy. Each comment names the Bundle's field.
# It injects pods too, so they no longer need the Bundle's mounts and variables. See docs/migrating.md.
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
  targets:
  - configMap: {name: bundle}                       # the Bundle's name
    publicRoots: true                               # useDefaultCAs: true
    files: [{key: roots.pem}]                       # target.configMap.key
