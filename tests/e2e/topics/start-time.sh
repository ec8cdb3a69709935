# shellcheck shell=bash
# Prints what injection adds to a pod's start. It asserts nothing about time.

# seconds_to_start NAME INJECT: from the pod's creation to its container's start, as the API records them.
seconds_to_start() {
  pod "$1" "$(CALL='' container app distroless /probe)" |
    kubectl label --local -f - "rootgraft.dev/inject=$2" -o yaml | k create -f - >/dev/null
  k wait "pod/$1" --for jsonpath='{.status.phase}=Succeeded' --timeout "${PATIENCE}s" >/dev/null || return
  local created started
  created=$(field "pod/$1" .metadata.creationTimestamp)
  started=$(field "pod/$1" '.status.containerStatuses[0].state.terminated.startedAt')
  echo $(($(date -d "$started" +%s) - $(date -d "$created" +%s)))
}

install
new_namespace
trust_company
seconds_to_start warm-up true >/dev/null
plain='' injected=''
for round in 1 2 3; do
  plain+=" $(seconds_to_start "plain-$round" false)"
  injected+=" $(seconds_to_start "injected-$round" true)"
done
echo "       seconds to start on this emulated node, in turns: plain$plain; injected$injected"
