# Policies may keep the caBundle of others' webhook configurations, CRDs and APIServices.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # A flag and not a variable, because repeated flags add up.
  - patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--targets=config-maps,ca-bundles"}
    target: {kind: Deployment, name: rootgraft}
  # Other components remove the first rule and the last.
  - patch: |
      - op: add
        path: /rules/1
        value:
          apiGroups: [admissionregistration.k8s.io]
          resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
          verbs: [get, list, watch, patch]
      - op: add
        path: /rules/1
        value:
          apiGroups: [apiextensions.k8s.io]
          resources: [customresourcedefinitions]
          verbs: [get, list, watch, patch]
      - op: add
        path: /rules/1
        value:
          apiGroups: [apiregistration.k8s.io]
          resources: [apiservices]
          verbs: [get, list, watch, patch]
    target: {kind: ClusterRole, name: rootgraft}
