# Policies may write ClusterTrustBundles.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A flag and not a variable, because repeated flags add up.
  - patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--targets=config-maps,cluster-trust-bundles"}
    target: {kind: Deployment, name: rootgraft}
  # Other components remove the first rule and the last.
  - patch: |
      - op: add
        path: /rules/1
        value:
          apiGroups: [certificates.k8s.io]
          resources: [clustertrustbundles]
          verbs: [create, update, delete]
    target: {kind: ClusterRole, name: rootgraft}
