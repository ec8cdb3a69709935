# Turns a pod into bash for pod.sh, in one run because jq is slow to start.
def words: map(tostring | @sh) | "(\(join(" ")))";

# The kubelet's $(NAME) and $$, for values that the pod itself gives.
def expand($known): gsub("\\$(?<what>\\$|\\([^)]*\\))"; if .what == "$" then "$" else $known[.what[1:-1]] // "$\(.what)" end);

def container($pod):
  (($pod.securityContext // {}) + (.securityContext // {})) as $security
  | (reduce (.env[]? | select(.valueFrom | not)) as $one ({};
      . as $known | .[$one.name] = ($one.value // "" | expand($known)))) as $known
  | if .envFrom or any(.env[]?; .valueFrom and (.valueFrom.fileKeyRef | not)) or any(.volumeMounts[]?; .subPathExpr)
    then error("\(.name) uses a field that the stand-in lacks") else . end
  | [
      @sh "image_name=\(.image) uid=\($security.runAsUser // "") gid=\($security.runAsGroup // "")",
      @sh "groups=\($security.supplementalGroups // [] | map(tostring) | join(","))",
      "read_only=\($security.readOnlyRootFilesystem // false)",
      "has_capabilities=\($security.capabilities.drop // [] | index("ALL") | not)",
      "command=\([.command[]?, .args[]? | expand($known)] | words)",
      "env=\([.env[]? | .valueFrom.fileKeyRef as $ref | .name,
        if $ref then "", "\($ref.volumeName)/\($ref.path)", $ref.key, $ref.optional // false
        else $known[.name], "", "", "" end] | words)",
      "volume_mounts=\(.volumeMounts // [] | sort_by(.mountPath | split("/") | map(select(. != "")) | length)
        | map(.name, .subPath // "", .mountPath, if .readOnly then "ro" else "rw" end) | words)"
    ]
  | join(" ");

(.items // [.]) as $objects
| ($objects[] | select(.kind == "Pod") | .spec) as $pod
| "init_containers=\([$pod.initContainers[]?.name] | words)",
  "empty_dirs=\([$pod.volumes[] | select(.emptyDir).name] | words)",
  "projected=\([$pod.volumes[] | select(.projected).name] | words)",
  ($pod.initContainers[]?, $pod.containers[] | @sh "containers[\(.name)]=\(container($pod))")
