# shellcheck shell=bash
# What the table does not show: update tools, the user's own mounts and options, and the helper's size and speed.
# shellcheck disable=SC2154,SC2034,SC2016

fail() {
  tail -n 30 "$work/log" >&2
  echo "FAILED: $*" >&2
  exit 1
}

# trusts RUNNER CLIENT CA...: prints yes or no for each CA. With $prelude, the container runs that first.
trusts() {
  local name ports=()
  for name in "${@:3}"; do ports+=("${port[$name]}"); done
  "$1" bash -c "{ ${prelude:-true}; } >&2 </dev/null || exit"'
    for port; do probe "$0" "$port" >&2 && echo yes || echo no; done' "$2" "${ports[@]}" 2>"$work/log" | xargs
}

# survives CLIENT...: after $prelude, each client trusts all but the stranger.
survives() {
  local client
  for client; do
    [[ $(trusts app "$client" policy system added stranger) == "yes yes yes no" ]] || fail "$client after: $prelude"
  done
}

# Each client gets a new container on the same volumes, so all but the first also stand for a restart.
check_debians_update_tool() {
  local user=0 prelude='cp /srv/ca/added.pem /usr/local/share/ca-certificates/added.crt && update-ca-certificates'
  start_pod >"$work/log" 2>&1
  survives curl wget requests Java
  prelude+=' --fresh && dpkg-reconfigure -f noninteractive ca-certificates'
  survives GnuTLS Node
}

# The steps of Red Hat's update-ca-trust, with the real p11-kit, on that family's paths.
check_red_hats_update_tool() {
  local user=0 image=$work/red-hat prelude
  mkdir -p "$image" "$work"/red-hat-{changes,scratch}
  mount -t overlay image "$image" \
    -o "lowerdir=$work/changes:$cache/extra:$cache/debian,upperdir=$work/red-hat-changes,workdir=$work/red-hat-scratch"
  rm -r "$image/etc/ssl/certs"
  tests/testbed/layout rhel "$image" "$work/ca/system.pem"
  # Debian's build of p11-kit reads one file, so the sources are gathered there first.
  prelude='rm /etc/ssl/certs/ca-certificates.crt
    cat /usr/share/pki/ca-trust-source/anchors/* /srv/ca/{system,added}.pem >/etc/ssl/certs/ca-certificates.crt
    cd /etc/pki/ca-trust/extracted && set -- trust extract --overwrite --filter=ca-anchors --purpose=server-auth &&
    "$@" --format=pem-bundle pem/tls-ca-bundle.pem && "$@" --format=java-cacerts java/cacerts &&
    "$@" --format=openssl-bundle openssl/ca-bundle.trust.crt'
  prelude="($prelude)"
  start_pod >"$work/log" 2>&1
  survives requests Java
}

check_a_file_mounted_under_the_store() {
  local mine='.containers[0] | .volumeMounts += [{name: "mine", subPath: "crt", mountPath: "/etc/ssl/certs/mine.crt"}]'
  start_pod >"$work/log" 2>&1
  install -D "$work/ca/added.pem" "$work/volumes/mine/crt"
  # shellcheck disable=SC2317,SC2329
  with_mine() { container "$mine" "$@"; }
  [[ $(trusts with_mine Go policy system added stranger) == "yes yes yes no" ]] || fail "a file mounted under the store"
}

check_the_images_java_options() {
  local image_env=("${base_env[@]}" JAVA_TOOL_OPTIONS=-Dtool=kept "JDK_JAVA_OPTIONS=-Dlauncher='also kept'") property
  start_pod >"$work/log" 2>&1
  app java -XshowSettings:properties -version >"$work/log" 2>&1
  for property in "tool = kept" "launcher = also kept" "javax.net.ssl.trustStore = "; do
    grep -qF "$property" "$work/log" || fail "Java lacks the property $property"
  done
}

check_size_and_memory() {
  local user=0 image_env=("${base_env[@]}") size
  start_pod >"$work/log" 2>&1
  size=$(stat -c %s "$helper")
  # A limit on address space is stricter than one on memory in use.
  container '.initContainers[-1]' prlimit --as=$((16 << 20)) /.rootgraft/bin/rootgraft-init merge >"$work/log" 2>&1 ||
    fail "the helper needs more than 16 MiB"
  ((size <= 2 << 20)) || fail "the helper has $size bytes"
}

run_checks() {
  local check
  for check in $(compgen -A function check_); do
    "$check"
    echo "ok: ${check#check_}" | tr _ ' '
  done
}
