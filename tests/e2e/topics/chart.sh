# shellcheck shell=bash
# One `helm install` gives a trusting pod. The server runs under an arbitrary UID, as on OpenShift.

uninstall
kubectl create namespace rootgraft-system >/dev/null
kubectl label namespace rootgraft-system pod-security.kubernetes.io/enforce=restricted >/dev/null
scripts/tool helm install rootgraft manifests/chart --namespace rootgraft-system --timeout "${PATIENCE}s" \
  --values manifests/chart/values-openshift.yaml --set podSecurityContext.runAsUser=1000690000 \
  --set "image.repository=$IMAGE,image.tag=$PRODUCT_TAG" --set-file "policy.spec.sources[0].inline=$FIXTURES/company.crt" >/dev/null
new_namespace
eventually all_inject
start_pod app "$(container app distroless /probe)"
expect "after helm install with a first policy, a pod trusts the CA" "trusted trusted refused" "$(output app)"
uninstall
