# shellcheck shell=bash
# Test namespaces and pods. Unless a topic says otherwise, they are under Pod Security `restricted`, with a read-only root
# and a UID that no image knows.

# A server under each root: the policy's, one that only the images have, an unrelated one, and the policy's next.
declare -A PORTS=([company]=8441 [image]=8442 [stranger]=8443 [successor]=8444)
CALL="company image stranger"

# new_namespace [LABELS]: make a namespace, and make it the one that `k` uses. LEVEL is its Pod Security level.
new_namespace() {
  NAMESPACE=$(kubectl create -o jsonpath='{.metadata.name}' -f - <<<"{apiVersion: v1, kind: Namespace, metadata: {
    generateName: e2e-, labels: {e2e: 'true', pod-security.kubernetes.io/enforce: ${LEVEL:-restricted}, ${1:-}}}}")
  eventually k get serviceaccount default
}

k() { kubectl --namespace "$NAMESPACE" "$@"; }

image() {
  if [ "$1" = debian ]; then echo "registry.test:5000/$1:${FIXTURES##*/}"; else echo "registry.test:5000/$1:$LAYOUTS_TAG"; fi
}

# The variable that tells a client to call the servers that CALL names.
servers_variable() {
  local name urls=
  for name in $CALL; do urls+="https://192.168.77.1:${PORTS[$name]}/ "; done
  echo "{name: SERVERS, value: '$urls'}"
}

# container NAME IMAGE COMMAND [FIELDS]
container() {
  echo "{name: $1, image: '$(image "$2")', command: [$3], env: [$(servers_variable)],
    securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}, ${4:-}}"
}

# pod_spec CONTAINERS [FIELDS]
pod_spec() {
  echo "{containers: [$1], terminationGracePeriodSeconds: 1, ${2:+$2,}
    securityContext: {runAsNonRoot: true, runAsUser: 1000680000, seccompProfile: {type: RuntimeDefault}}}"
}

# pod NAME CONTAINERS [FIELDS]: METADATA adds to its metadata, and RESTART is its restart policy.
pod() {
  echo "{apiVersion: v1, kind: Pod, metadata: {name: $1, ${METADATA:-}},
    spec: $(pod_spec "$2" "restartPolicy: ${RESTART:-Never}${3:+, $3}")}"
}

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

# Whether it has said that it stays, or never will: it could not start, or the pod keeps crashing.
has_settled() {
  local all="['initContainerStatuses','containerStatuses','ephemeralContainerStatuses'][*]" states
  states=$(field "pod/$1" "range .status$all} {.name}:{.restartCount}:{.state.terminated.reason}{.state.running}{end")
  [[ $states =~ [a-z0-9]:[2-9]:|\ $2:[0-9]:StartError ]] && return
  # Only then, since a call for logs costs the node time.
  [[ $states =~ \ $2:[0-9]:\{ ]] && k logs "$1" --container "$2" | grep -x staying
}

# last_output POD CONTAINER: what a container has printed by the time it stays, or why it does not.
last_output() {
  eventually has_settled "$1" "$2"
  k logs "$1" --container "$2" 2>&1 || true
  grep -qx staying "$RUN/last-try" || field "pod/$1" .status
}

# debug POD CONTAINER: add an ephemeral container.
debug() { k patch pod "$1" --subresource ephemeralcontainers --patch "spec: {ephemeralContainers: [$2]}" >/dev/null; }

dry_run() { pod dry-run "$(container app scratch /probe)" | k create --dry-run=server -f - "$@"; }

# all_inject [TEXT]: whether new pods get TEXT. Each replica has its own cache and takes calls at random, so one
# good answer is not enough.
all_inject() { for _ in {1..8}; do dry_run -o yaml | grep "${1:-bundle.pem}" || return; done; }

none_inject() { for _ in {1..8}; do prints "" dry_run -o 'jsonpath={.metadata.annotations}' || return; done; }

# injected FLAG...: the objects that `rootgraft inject` makes of the pod on standard input, with the company's root.
injected() { target/dist/rootgraft inject --ca "$FIXTURES/company.crt" --init-image "$IMAGE:$PRODUCT_TAG" "$@"; }
