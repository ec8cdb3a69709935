# Written by `make generate` from manifests/chart/templates/cert-manager.yaml.
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: rootgraft
  namespace: "rootgraft-system"
  labels:
    app.kubernetes.io/name: rootgraft
spec:
  secretName: rootgraft-tls
  commonName: rootgraft
  dnsNames:
    - rootgraft.$(ROOTGRAFT_SERVICE_NAMESPACE).svc
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    kind: ClusterIssuer
    name: rootgraft
---
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  name: rootgraft
  labels:
    app.kubernetes.io/name: rootgraft
spec:
  selfSigned: {}
