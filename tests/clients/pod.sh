# shellcheck shell=bash
# How a test describes a pod with one container, and runs commands in it with injection and without.
# shellcheck disable=SC2154,SC2034,SC2016

# new_pod: forgets the description so far. The default is the strictest pod: an arbitrary user and a read-only root.
new_pod() {
  edits=. policy='{}'
  run_as 12345 read-only
  mount_volume tmp /tmp
  mount_volume token /var/run/secrets/kubernetes.io/serviceaccount '{readOnly: true}'
}

# edit_pod FILTER: changes the description with jq.
edit_pod() { edits+=" | ($1)"; }

# run_as UID|default read-only|writable: the default is the image's user, which admission cannot see.
run_as() {
  local user='' root=false
  [[ $1 == default ]] || user="runAsUser: $1, runAsGroup: $1,"
  [[ $2 == writable ]] || root=true
  edit_pod ".spec.containers[0].securityContext = {$user readOnlyRootFilesystem: $root}"
}

set_variable() { edit_pod ".spec.containers[0].env += [{name: \"$1\", value: \"$2\"}]"; }
annotate() { edit_pod ".metadata.annotations[\"$1\"] = \"$2\""; }

# mount_volume NAME PATH [FIELDS]: mounts an emptyDir, which starts with what the test has put in $dir/volumes/NAME.
mount_volume() {
  edit_pod ".spec.volumes += [{name: \"$1\", emptyDir: {}}]"
  edit_pod ".spec.containers[0].volumeMounts += [{name: \"$1\", mountPath: \"$2\"} + ${3:-null}]"
}

# set_policy FIELDS: more of the policy's spec, as a jq object.
set_policy() { policy=$1; }

describe() {
  jq -n '{apiVersion: "v1", kind: "Pod", metadata: {name: "app"}, spec: {containers: [{name: "app", image: "app"}]}} | '"$edits"
}

# inject [CA]: writes the described pod, as admission leaves it, to $dir/injected.json. The default CA is the policy's.
inject() {
  jq -n --rawfile ca "$ca/${1:-policy}.pem" '{apiVersion: "rootgraft.dev/v1", kind: "ClusterTrustPolicy", metadata: {name: "test"},
    spec: ({sources: [{inline: $ca}]} + '"$policy"')}' >"$dir/policy.json"
  describe | "$rootgraft" inject --policy "$dir/policy.json" --pod-features "$features" --init-image helper --output json \
    >"$dir/injected.json" || fail "the pod was not injected"
}

start_pod() {
  inject
  create "$dir/app" <"$dir/injected.json"
  initialize "$dir/app"
}

restart_sandbox() { initialize "$dir/app"; }

# helper_says: the termination messages of the helpers that ran in the app's image.
helper_says() { cat "$dir"/app/reports/rootgraft-store-*; }

# app COMMAND...: runs in a new container of the started pod. The volumes stay, so a second call is a restart.
app() { inspect app execute "$@"; }

# plain COMMAND...: runs as the app would have run without us, in a new pod.
plain() { inspect plain execute "$@"; }

# inspect app|plain COMMAND...: runs a command of this machine while that container's files are at $root.
inspect() {
  [[ $1 == app ]] || create "$dir/plain" < <(describe)
  with_container "$dir/$1" app "${@:2}"
}
