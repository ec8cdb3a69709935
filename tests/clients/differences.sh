# shellcheck shell=bash
# Compares what a container sees with injection and without: the whole tree, and the environment.
# shellcheck disable=SC2154

# record FILE: lists the container's files and variables.
record() {
  (cd "$root" && find . \( -path ./proc -o -path ./dev \) -prune -o -printf '/%P\t%y\t%m\t%U:%G\t%s\t%l\n') >"$1.files"
  env -i "${variables[@]}" | sort >"$1.variables"
}

# record_plain: what `differences` compares with. Neither the user nor a read-only root changes it.
record_plain() { inspect plain record "$dir/before"; }

# differences: prints each difference of the started pod that is not allowed.
differences() { inspect app compare || fail "the comparison broke off"; }

expect_no_differences() {
  local found
  found=$(differences)
  [[ ! $found ]] || fail "injection made $(wc -l <<<"$found") differences, among them:"$'\n'"$(head -n 15 <<<"$found")"
}

compare() {
  local kind path resolved own shared
  record "$dir/after" || return
  comm -23 "$dir"/{before,after}.variables | sed 's/^/lost the variable /'
  comm -13 "$dir"/{before,after}.variables | sed -E '\#^[A-Z0-9_]+=@?/var/run/rootgraft/[^ ]*$#d; s/^/new variable /'

  resolve /var/run/rootgraft && own=$resolved
  resolve /etc/ssl/certs || return
  printf '%s\n' "${mount_points[@]}" >"$dir/mount-points"
  awk -F '\t' -v own="$own" -v certs="$resolved" -v user="$uid:$gid" -f "$here/differences.awk" \
    "$dir"/{mount-points,before.files,after.files} >"$dir/findings" || return
  sed -n 's/^copy\t//p' "$dir/findings" >"$dir/copies"
  while IFS=$'\t' read -r kind path; do
    case $kind in
      copy) ;;
      added)
        resolve "$path" && { only_ours <"$root$resolved" || is_shared_anchor "$path"; } ||
          echo "$path is new, and holds more than the added roots"
        ;;
      *) echo "$kind $path" ;;
    esac
  done <"$dir/findings"
  while read -r path; do
    # Of the image's own files, only the system's bundle may gain the roots of the test's `shared_bundle`.
    shared=''
    [[ $path != /etc/ssl/certs/ca-certificates.crt ]] || shared=${shared_bundle:+$image$shared_bundle}
    only_gained_roots "$image$path" "$root$path" "$shared" || echo "$path differs by more than the added roots"
  done < <(comm -13 <(digests "$image") <(digests "$root") | cut -d ' ' -f 3-)
}

digests() { (cd "$1" && sed 's/^/./' "$dir/copies" | xargs -r -d '\n' md5sum | sed 's/  \./  /' | sort); }

# only_ours [BUNDLE]: standard input is the policy's root, and beside it only comments and roots of BUNDLE, each once.
only_ours() {
  [[ $(one_root_a_line | comm -23 - <(one_root_a_line <"${1:-/dev/null}")) == "$(one_root_a_line <"$ca/policy.pem")" ]]
}

# is_shared_anchor PATH: it is our anchor for a root of `shared_bundle`, by which an update tool keeps that root.
is_shared_anchor() {
  local found
  [[ ${shared_bundle:-} && $1 == /usr/local/share/ca-certificates/.rootgraft-*.crt ]] || return
  found=$(one_root_a_line <"$root$1")
  [[ $found && ! $(comm -23 - <(one_root_a_line <"$image$shared_bundle") <<<"$found") ]]
}

one_root_a_line() { sed '/^#/d; s/TRUSTED //' | tr -d '\n' | sed 's/END CERTIFICATE-----/&\n/g' | sort; }

# only_gained_roots OLD NEW [BUNDLE]
only_gained_roots() {
  if grep -q -- '-----BEGIN' "$1"; then
    cmp -s -n "$(stat -c %s "$1")" "$1" "$2" && tail -c "+$(($(stat -c %s "$1") + 1))" "$2" | only_ours "${3:-}"
  else
    [[ $(entries "$1") && $(comm -3 <(entries "$1") <(entries "$2") | sed 's/^\t.* /+/') == "+$(fingerprint policy)" ]]
  fi
}

# entries FILE: the alias and the fingerprint of each entry of a Java truststore. keytool is slow, so its answers are kept.
entries() {
  local kept
  kept=$dir/entries.$(md5sum <"$1" | cut -c 1-32)
  [[ -e $kept ]] || "$cache/extra/opt/java21/bin/keytool" -J-XX:TieredStopAtLevel=1 -list -storepass changeit -keystore "$1" \
    2>/dev/null |
    awk -F ', ' '/Entry,/ { alias = $1 } sub(/^Certificate fingerprint.*: /, "") { print alias, $0 }' | sort >"$kept"
  cat "$kept"
}

fingerprint() { openssl x509 -in "$ca/$1.pem" -noout -fingerprint -sha256 | cut -d = -f 2; }
