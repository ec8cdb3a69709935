# shellcheck shell=bash
# Stands in for the kubelet: runs the containers of what `rootgraft inject` prints, each in a chroot with its mounts.
# The caller sets $work, $rootgraft, $image (a root folder), $image_env and $user.
# shellcheck disable=SC2154

# start_pod: injects a pod, makes its volumes and runs its init containers.
start_pod() {
  local count index volume
  rm -rf "$work/volumes"
  if [[ ! -e $work/pod.json ]]; then
    jq -n '{apiVersion: "v1", kind: "Pod", metadata: {name: "app"}, spec: {containers: [{name: "app", image: "app"}]}}' |
      "$rootgraft" inject -f - --ca "$work/ca/policy.pem" --init-image helper |
      yq 'select(.kind == "Pod") | .spec' >"$work/pod.json"
  fi
  for volume in $(jq -r '.volumes[].name' "$work/pod.json"); do install -d -m 777 "$work/volumes/$volume"; done
  for volume in $(jq -r '.volumes[] | select(.projected).name' "$work/pod.json"); do
    cp "$work/ca/policy.pem" "$work/volumes/$volume/policy"
  done
  count=$(jq '.initContainers | length' "$work/pod.json")
  for ((index = 0; index < count; index++)); do container ".initContainers[$index]"; done
}

# app COMMAND...: runs a command in the pod's app container.
app() { container '.containers[0]' "$@"; }

# plain COMMAND...: runs a command as the app would have run without us.
plain() { enter "$image" '{}' "$@"; }

container() {
  local spec root=$image
  spec=$(jq -c "$1" "$work/pod.json")
  [[ $(jq -r .image <<<"$spec") == app ]] || root=$work/helper-image
  enter "$root" "$spec" "${@:2}"
}

# enter ROOT SPEC [COMMAND]...: the container's root is a fresh layer, which is read-only unless $user is root.
enter() {
  local command=("${@:3}") variables
  ((${#command[@]})) || mapfile -t command < <(jq -r '.command[]?, .args[]?' <<<"$2")
  mapfile -t variables < <(jq -r '.env[]? | "\(.name)=\(.value)"' <<<"$2")
  export -f mount_and_run
  unshare --mount bash -euc 'mount_and_run "$@"' - "$1" "$2" "$user" \
    "${image_env[@]}" "${variables[@]}" "${opt_in[@]}" \
    "$(command -v chroot)" --userspec="$user:$user" "$work/layer/root" "${command[@]}"
}

mount_and_run() {
  local root=$work/layer/root source path mode target
  mkdir -p "$work/layer" && mount -t tmpfs layer "$work/layer" && mkdir "$work/layer"/{root,upper,work}
  mount -t overlay image -o "lowerdir=$1,upperdir=$work/layer/upper,workdir=$work/layer/work" "$root"
  mkdir -p "$root"/{proc,dev,tmp} && mount -t proc proc "$root/proc" && mount -t tmpfs tmp "$root/tmp"
  for path in null urandom; do rm -f "$root/dev/$path" && touch "$root/dev/$path" && mount --bind /dev/$path "$root/dev/$path"; done
  while read -r source path mode; do
    # A mount on a link lands on the link's target, as the image sees it.
    [[ -x $root/usr/bin/realpath ]] && path=$(chroot "$root" realpath -m "$path")
    target=$root$path
    if [[ -d $work/volumes/$source ]]; then mkdir -p "$target"; else install -D /dev/null "$target"; fi
    mount --bind -o "$mode" "$work/volumes/$source" "$target"
  done < <(jq -r '.volumeMounts // [] | sort_by(.mountPath | split("/") | length)[]
    | "\(.name)/\(.subPath // "") \(.mountPath) \(if .readOnly then "ro" else "rw" end)"' <<<"$2")
  (($3 == 0)) || mount -o remount,bind,ro "$root"
  exec timeout 300 env -i "${@:4}"
}
