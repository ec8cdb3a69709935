# shellcheck shell=bash
# Test namespaces and pods. All are under Pod Security `restricted`, with a read-only root and a UID that no image knows.

# A server under each root: the policy's, one that only the images have, an unrelated one, and the policy's next.
declare -A PORTS=([company]=8441 [image]=8442 [stranger]=8443 [successor]=8444)
CALL="company image stranger"

# new_namespace [LABELS]: make a namespace, and make it the one that `k` uses.
new_namespace() {
  NAMESPACE=$(kubectl create -o jsonpath='{.metadata.name}' -f - <<<"{apiVersion: v1, kind: Namespace, metadata: {
    generateName: e2e-, labels: {e2e: 'true', pod-security.kubernetes.io/enforce: restricted, ${1:-}}}}")
  eventually k get serviceaccount default
}

k() { kubectl --namespace "$NAMESPACE" "$@"; }

# container NAME IMAGE COMMAND [FIELDS]: its SERVERS are those that CALL names.
container() {
  local name urls=
  for name in $CALL; do urls+="https://192.168.77.1:${PORTS[$name]}/ "; done
  echo "{name: $1, image: 'registry.test:5000/$2:${FIXTURES##*/}', command: [$3], env: [{name: SERVERS, value: '$urls'}],
    securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}, ${4:-}}"
}

# pod_spec CONTAINERS [FIELDS]
pod_spec() {
  echo "{containers: [$1], terminationGracePeriodSeconds: 1, ${2:+$2,}
    securityContext: {runAsNonRoot: true, runAsUser: 1000680000, seccompProfile: {type: RuntimeDefault}}}"
}

# pod NAME CONTAINERS [FIELDS]
pod() { echo "{apiVersion: v1, kind: Pod, metadata: {name: $1}, spec: $(pod_spec "$2" "restartPolicy: Never${3:+, $3}")}"; }

start_pod() { pod "$@" | k create -f - >/dev/null; }

field() { k get "$1" -o "jsonpath={$2}"; }

has_ended() { [[ $(field "pod/$1" .status.phase) =~ Succeeded|Failed ]]; }

# output POD [CONTAINER]: what it printed by the time the pod ended.
output() {
  eventually has_ended "$1"
  k logs "$1" --container "${2:-app}" 2>&1 || field "pod/$1" .status.initContainerStatuses
}

has_printed() { [ -n "$(k logs "$@")" ]; }

# first_output POD [CONTAINER]: what a container that keeps running has printed.
first_output() { eventually has_printed "$1" --container "${2:-app}" && k logs "$1" --container "${2:-app}"; }

is_injected() { pod dry-run "$(container app scratch /probe)" | k create --dry-run=server -o yaml -f - | grep bundle.pem; }

# Each replica has its own cache and takes calls at random, so one good answer is not enough.
all_inject() { for _ in {1..8}; do is_injected || return; done; }
