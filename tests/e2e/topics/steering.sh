# shellcheck shell=bash
# Steered mounts reach each kind of store under each runtime, with no variable. Verdicts are for: company, image, stranger.

runtimes=(runc runc-1-4 crun)
# What /etc/ssl/certs is, which is also the container's name.
kinds=(folder link file absent)
declare -A images=([folder]=alpine [link]=rhel [file]=one-file [absent]=scratch)
released=/etc/ssl/certs/ca-certificates.crt
# The steps that look where the image's programs do. Go cannot find a store that is a file by itself.
declare -A lookups=(
  [folder]="trust roots=/etc/ssl/cert.pem roots=$released"
  [link]="trust roots=/etc/pki/tls/certs/ca-bundle.crt roots=$released"
  [file]="roots=/etc/ssl/certs"
  [absent]="trust roots=$released"
)

# One pod for each runtime, since a container costs much less than a pod. Each app container ends once, and then stays.
start_matrix() {
  local kind containers=
  for kind in "${kinds[@]}"; do
    containers+="$(container "$kind" "${images[$kind]}" "/probe, clear, ${lookups[$kind]// /, }, tree, restart=/state/$kind, stay" \
      'volumeMounts: [{name: state, mountPath: /state}]'), "
  done
  containers+=$(container own-file scratch "/probe, clear, roots=$released, roots=/etc/ssl/certs/mine.crt, stay" \
    'volumeMounts: [{name: mine, mountPath: /etc/ssl/certs/mine.crt, subPath: mine.crt}]')
  kubectl apply -f - >/dev/null <<<"{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: $1}, handler: $1}"
  METADATA=$WITH_SIDECAR RESTART=Always start_pod "$1" "$containers" \
    "runtimeClassName: $1, volumes: [{name: state, emptyDir: {}}, {name: mine, configMap: {name: mine}}]"
}

# changes IMAGE TREE: the entries that the image has and the container lacks, and those it gained that are not roots.
changes() {
  local runtime='/(etc|var)/|/etc/(hostname|hosts|resolv\.conf)'
  local roots='.*/(\.?rootgraft[^/]*|([0-9a-f]{8}\.[0-9]+|ca-certificates\.crt)(->.*)?)'
  diff --old-line-format '-%L' --new-line-format '+%L' --unchanged-line-format '' \
    <(find "$FIXTURES/layouts/$1" -mindepth 1 -type d -printf '/%P/\n' -o -type l -printf '/%P->%l\n' -o -printf '/%P\n' | sort) \
    <(tr ' ' '\n' <<<"$2" | sort) | grep -vxE "\+($runtime|$roots)" | paste -sd ' '
}

# check_run WHAT KIND OUTPUT RUN
check_run() {
  local step verdicts='trusted trusted refused' made='' expected got
  [ "$2" != absent ] || verdicts='trusted refused refused' made='+/etc/ssl/ +/etc/ssl/certs/'
  expected="$4 run" got=$(answer "$3" "restart=/state/$2")
  for step in ${lookups[$2]}; do
    expected+=", $step: $verdicts" got+=", $step: $(answer "$3" "$step")"
  done
  expect "$1: reached with no variable" "$expected" "$got"
  expect "$1: the image's files stay, and no other family's appear" "$made" "$(changes "${images[$2]}" "$(answer "$3" tree)")"
}

check_matrix() {
  local kind lines
  for kind in "${kinds[@]}"; do
    lines=$(last_output "$1" "$kind")
    check_run "$1, $kind" "$kind" "$(sed -n 's/^earlier //p' <<<"$lines")" first
    check_run "$1, $kind, restarted" "$kind" "$lines" second
  done
  lines=$(last_output "$1" own-file)
  expect "$1, an own mount in an /etc/ssl/certs that the image lacks is seen beside our store" \
    "refused refused trusted, trusted refused refused" \
    "$(answer "$lines" roots=/etc/ssl/certs/mine.crt), $(answer "$lines" "roots=$released")"
  check_sidecar "$1" "$1"
}

# As root, with a writable root and the default capabilities.
start_tamperer() {
  k create configmap tamper --from-file "$HERE/tamper" >/dev/null
  k create -f - >/dev/null <<<"{apiVersion: v1, kind: Pod, metadata: {name: tamperer}, spec: {
    shareProcessNamespace: true, terminationGracePeriodSeconds: 1,
    containers: [{name: app, image: '$(image debian)', command: [sh, /script/tamper], env: [$(servers_variable)],
      volumeMounts: [{name: state, mountPath: /state}, {name: script, mountPath: /script}]}],
    volumes: [{name: state, emptyDir: {}}, {name: script, configMap: {name: tamper}}]}}"
}

check_tamperer() {
  local lines
  lines=$(last_output tamperer app)
  expect "a root container's curl trusts the CA with no variable" "trusted trusted refused" "$(answer "$lines" curl)"
  expect "it cannot replace a link" "Read-only file system" "$(answer "$lines" 'replace links')"
  expect "it cannot add one" "Read-only file system" "$(answer "$lines" 'add a link')"
  expect "it can chown and chmod its store" "1234 555 1234 555" "$(answer "$lines" store)"
  helpers containerID | tr ' ' '\n' >"$RUN/first-helpers"
  # The pod shares its process namespace, so process 1 is its sandbox. This command may end with it.
  k exec tamperer --container app -- sh -c 'grep -qx pause /proc/1/comm && kill 1' &>/dev/null || true
}

helpers() { field pod/tamperer ".status.initContainerStatuses[*].$1"; }

# The app's own restarts say nothing: the kubelet may first try it in the dead sandbox.
is_back_or_crashing() { [[ $(helpers restartCount) =~ [2-9] ]] || k logs tamperer --container app | grep -x 'staying again'; }

check_new_sandbox() {
  eventually is_back_or_crashing
  # Not by their counts of restarts, which begin anew if the kubelet has removed the old containers.
  expect "in a new sandbox, the installer and the helper run once more, and succeed" "2 new, 0 0" \
    "$(helpers containerID | tr ' ' '\n' | grep -cvxFf "$RUN/first-helpers") new, $(helpers state.terminated.exitCode)"
  expect "the container starts again, and trusts the CA" "trusted trusted refused" \
    "$(answer "$(k logs tamperer --container app 2>&1)" curl)"
}

check_fixed() {
  local lines step
  lines=$(output fixed)
  for step in ${lookups[link]}; do
    expect "with fixed mounts, $step with no variable" "trusted trusted refused" "$(answer "$lines" "$step")"
  done
  expect "they are the released ones" \
    "/etc/pki/ca-trust/extracted /etc/ssl/certs /usr/local/share/ca-certificates/.rootgraft.crt \
/usr/share/pki/ca-trust-source/anchors/rootgraft.crt /usr/share/pki/trust/anchors/rootgraft.crt /var/lib/ca-certificates \
/var/run/rootgraft" \
    "$(field pod/fixed '.spec.containers[0].volumeMounts[*].mountPath' | tr ' ' '\n' | grep -v serviceaccount | sort | paste -sd ' ')"
}

# They may not use subPath, so they cannot be steered.
check_ephemeral() {
  local kind lines
  for kind in folder link file; do debug runc "$(container "like-$kind" "${images[$kind]}" '/probe, trust, stay')"; done
  debug runc "$(container other suse '/probe, trust, tree, stay')"
  for kind in folder link file; do
    expect "an ephemeral container of the pod's own image trusts the CA ($kind)" "trusted trusted refused" \
      "$(answer "$(last_output runc "like-$kind")" trust)"
  done
  lines=$(last_output runc other)
  expect "one of another image trusts the CA" "trusted trusted refused" "$(answer "$lines" trust)"
  expect "and keeps its own files" "" "$(changes suse "$(answer "$lines" tree)")"
}

# For the order of `sort`.
export LC_ALL=C
install
LEVEL=baseline new_namespace
baseline=$NAMESPACE
trust_company
start_tamperer

new_namespace
eventually all_inject
register_sidecar_webhook
k create configmap mine --from-file "mine.crt=$FIXTURES/stranger.crt" >/dev/null
for runtime in "${runtimes[@]}"; do start_matrix "$runtime"; done
METADATA='annotations: {rootgraft.dev/mounts: fixed}' start_pod fixed "$(container app rhel "/probe, clear, ${lookups[link]// /, }")"

NAMESPACE=$baseline check_tamperer
check_fixed
for runtime in "${runtimes[@]}"; do check_matrix "$runtime"; done
check_ephemeral
NAMESPACE=$baseline check_new_sandbox
