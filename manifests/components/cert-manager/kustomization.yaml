# cert-manager issues the serving certificate.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificate.yaml
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: rootgraft}
      spec:
        template:
          spec:
            containers:
              - name: rootgraft
                env:
                  - {name: ROOTGRAFT_CERTIFICATES, value: "external"}
    target: {kind: Deployment, name: rootgraft}
# `replacements` would run before an overlay's `namespace:`. Only `vars` sees the final namespace.
vars:
  - name: ROOTGRAFT_SERVICE_NAMESPACE
    objref: {apiVersion: v1, kind: Service, name: rootgraft}
    fieldref: {fieldPath: metadata.namespace}
configurations:
  - references.yaml
