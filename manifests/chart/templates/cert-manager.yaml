{{- if eq .Values.certificates.mode "cert-manager" }}
{{- if not .Values.certificates.issuerRef }}
apiVersion: cert-manager.io/v1
kind: ClusterIssuer
metadata:
  {{- include "rootgraft.clusterMetadata" . | nindent 2 }}
spec:
  selfSigned: {}
---
{{- end }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "rootgraft.metadata" . | nindent 2 }}
spec:
  secretName: rootgraft-tls
  commonName: rootgraft
  dnsNames:
    - rootgraft.{{ .Release.Namespace }}.svc
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef:
    {{- .Values.certificates.issuerRef | default (dict "kind" "ClusterIssuer" "name" "rootgraft") | toYaml | nindent 4 }}
{{- end }}
