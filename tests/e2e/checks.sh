# shellcheck shell=bash
# Recording results, and waiting.

RESULTS=$RUN/results
# The node's processor is emulated, and may share its cores.
PATIENCE=${PATIENCE:-600}

record() {
  printf '%-6s %s\n' "$1" "$2" | tee -a "$RESULTS"
  [ -z "${3:-}" ] || echo "       ${3//$'\n'/$'\n'       }"
}

# expect WHAT EXPECTED ACTUAL
expect() {
  if [ "$2" = "$3" ]; then record ok "$1"; else record FAILED "$1" "expected: $2"$'\n'"got:      $3"; fi
}

# answer OUTPUT LABEL: what follows "LABEL: " in OUTPUT. Without such a line, all of it, which then says what went wrong.
answer() {
  local line
  while IFS= read -r line; do
    [[ $line != "$2: "* ]] || { echo "${line#"$2: "}" && return; }
  done <<<"$1"
  echo "no \"$2\" in: $1"
}

# eventually COMMAND...: repeat it until it succeeds.
eventually() {
  local deadline=$((SECONDS + PATIENCE))
  until "$@" >"$RUN/last-try" 2>&1; do
    if [ $SECONDS -ge $deadline ]; then
      echo "gave up on: $*" | cat - "$RUN/last-try" >&2
      return 1
    fi
    sleep 1
  done
}

# prints TEXT COMMAND...: whether its output is TEXT.
prints() {
  local output
  output=$("${@:2}") && echo "$output" && [ "$output" = "$1" ]
}

diagnosis() {
  kubectl get pods,clustertrustpolicies,trustpolicies --all-namespaces || true
  kubectl get events --all-namespaces --field-selector type=Warning,reason!=MissingClusterDNS --sort-by lastTimestamp | tail || true
  kubectl -n "$(installed_in)" logs --selector app.kubernetes.io/name=rootgraft --tail 15 || true
} 2>&1
