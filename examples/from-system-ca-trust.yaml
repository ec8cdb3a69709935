# What stood under an ArgoCD resource's spec.repo.systemCATrust goes under `spec` unchanged.
# To reach only the repo server, add a podSelector to this object in v1.
apiVersion: rootgraft.dev/v1alpha1
kind: TrustPolicy
metadata:
  name: repo-server
  namespace: argocd
spec:
  dropImageCertificates: false
  secrets:
  - name: git-ca
    items:
    - {key: ca.crt, path: git.crt}
  configMaps:
  - name: extra-roots
    optional: true
  clusterTrustBundles:
  - signerName: example.com/ca
    labelSelector: {}
    path: signer.crt
    optional: true
