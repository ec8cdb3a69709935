# shellcheck shell=bash
# What a test can demand.
# shellcheck disable=SC2154,SC2016

# fail REASON: the mark also fails the test from a subshell, or where a command was expected to fail.
fail() {
  echo "FAILED: $*" | tee -a "$dir/failed" >&2
  exit 1
}

# expect WHAT WANTED GOT
expect() { [[ $3 == "$2" ]] || fail "$1: wanted '$2', got '$3'"; }

# expect_in WHAT PART GOT
expect_in() { [[ $3 == *"$2"* ]] || fail "$1: wanted '$2' in '$3'"; }

# verdicts app|plain CLIENTS CA...: prints yes or no for each CA, client by client, from one container.
# With $entrypoint, the container runs that first.
verdicts() {
  local name ports=()
  for name in "${@:3}"; do ports+=("${port[$name]}"); done
  echo "--- $*" >&2
  "$1" bash -c "{ ${entrypoint:-true}; } >&2 || exit"'
    for client in $0; do
      for port; do said=$(probe "$client" "$port" 2>&1) && echo yes || { echo no; tail -n 3 <<<"$said" >&2; }; done
    done' "$2" "${ports[@]}" | xargs
}

# trusts app|plain CLIENTS [!]CA...: each client trusts each CA, and refuses each that is marked with "!".
trusts() {
  local name names=("${@:3}") wanted=()
  for _ in $2; do
    for name in "${names[@]}"; do
      if [[ $name == !* ]]; then wanted+=(no); else wanted+=(yes); fi
    done
  done
  expect "$1, $2 on ${names[*]}" "${wanted[*]}" "$(verdicts "$1" "$2" "${names[@]#!}")"
}

# go_trusts app|plain PROGRAM [!]CA...: the same for a copy of the Go client, in an image that has no shell.
go_trusts() {
  local name got
  for name in "${@:3}"; do
    got=${name#!}
    "$1" "$2" "https://localhost:${port[$got]}/" || got=!$got
    expect "$1, $2" "$name" "$got"
  done
}

# in_both_pods COMMAND...: runs for the strictest pod and for the loosest, which the helper must treat differently.
in_both_pods() {
  echo "=== as a user with a read-only root" && run_as 12345 read-only && "$@"
  echo "=== as root with a writable root" && run_as default writable && "$@"
}
