# shellcheck shell=bash
# A CA is replaced under a running Deployment. Verdicts are for: company, successor.

policy=clustertrustpolicy/rotation

digest_is_not() { [ "$(field $policy .status.bundleDigest)" != "$1" ]; }

# settles WHAT GENERATION VERDICTS
settles() {
  eventually prints "$2" field deployment/app .status.observedGeneration
  k rollout status deployment/app --timeout "${PATIENCE}s" >/dev/null
  eventually prints 0 field $policy .status.stalePods
  local newest
  newest=$(k get pods --sort-by .metadata.creationTimestamp -o name | tail -n 1)
  expect "$1" "$3" "$(answer "$(last_output "${newest#pod/}" app)" trust)"
}

change_roots() {
  local before
  before=$(field $policy .status.bundleDigest)
  set_source "$NAMESPACE" "$@"
  eventually digest_is_not "$before"
}

install
drop_policies
new_namespace
set_source "$NAMESPACE" company
kubectl create -f - >/dev/null <<<"{apiVersion: rootgraft.dev/v1, kind: ClusterTrustPolicy, metadata: {name: rotation}, spec: {
  sourceNamespace: $NAMESPACE, targetNamespaces: [$NAMESPACE], sources: [{configMap: {name: company-ca}}], onChange: Rollout}}"
eventually all_inject rootgraft-cluster-rotation
k create -f - >/dev/null <<<"{apiVersion: apps/v1, kind: Deployment, metadata: {name: app}, spec: {selector: {matchLabels: {app: app}},
  template: {metadata: {labels: {app: app}}, spec: $(pod_spec "$(CALL="company successor" container app distroless '/probe, trust, stay')")}}}"

settles "the Deployment starts with the old root" 1 "trusted refused"
change_roots company successor
settles "adding the new root rolls it, to 0 stale pods" 2 "trusted trusted"
change_roots successor
settles "dropping the old root rolls it, to 0 stale pods" 3 "refused trusted"
expect "it rolled once for each change" 3 "$(k get replicasets -o name | wc -l)"
drop_policies
