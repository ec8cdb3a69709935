apiVersion: v1
kind: Namespace
metadata:
  name: rootgraft-system
  labels:
    app.kubernetes.io/name: rootgraft
    pod-security.kubernetes.io/enforce: restricted
