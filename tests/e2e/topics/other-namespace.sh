# shellcheck shell=bash
# An overlay's `namespace:` alone moves the install.

uninstall
install "namespace: pki"
new_namespace
trust_company
start_pod app "$(container app distroless /probe)"
expect "installed in another namespace, a pod trusts the CA" "trusted trusted refused" "$(output app)"
expect "conversion reaches the moved Service" company-ca \
  "$(field clustertrustpolicies.v1alpha1.rootgraft.dev/company '.spec.configMaps[0].name')"

# Were our own namespace not excluded, this label would keep the server from ever starting again.
kubectl label namespace pki rootgraft.dev/required=true >/dev/null
kubectl -n pki scale deployment/rootgraft --replicas 0 >/dev/null
eventually prints "" kubectl -n pki get pods -o name
kubectl -n pki scale deployment/rootgraft --replicas 1 >/dev/null
kubectl -n pki rollout status deployment/rootgraft --timeout "${PATIENCE}s" >/dev/null
expect "with no replica left, its own pods still start" 1 "$(NAMESPACE=pki field deployment/rootgraft .status.readyReplicas)"
uninstall
