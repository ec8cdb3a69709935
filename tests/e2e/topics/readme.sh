# shellcheck shell=bash
# The README's commands for a cluster, as they are written there.

block_with() { awk -v RS='```' -v text="$1" 'NR % 2 == 0 && index($0, text) { sub(/^sh/, ""); print }' README.md; }

uninstall
timeout "$PATIENCE" bash -e <(block_with 'kubectl apply -k manifests') >/dev/null
new_namespace
eventually all_inject
start_pod app "$(CALL=image container app distroless /probe)"
expect "after the README's install, a pod starts and keeps its own root" trusted "$(output app)"
start_pod running "$(CALL=image container app distroless '/probe, trust, stay')"
last_output running app >/dev/null
expect "explain finds a running one current" 1 "$(target/dist/rootgraft explain pod/running -n "$NAMESPACE" | grep -c 'company: current')"
# Earlier topics' pods may still be on their way out.
PATH=$PWD/target/dist:$PATH eventually bash -e -c "$(block_with 'rootgraft status' | grep -v ^cargo)"
expect "the README's command lines work" 1 "$(grep -c '^ok  *webhook pods: answered' "$RUN/last-try")"
