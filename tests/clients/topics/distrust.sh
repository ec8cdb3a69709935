# shellcheck shell=bash
# A root of the image's that the policy distrusts.
# shellcheck disable=SC2154,SC2034,SC2016

# distrust CA...: by fingerprint, as openssl prints it.
distrust() {
  local name fingerprints=
  for name; do fingerprints+=\"$(openssl x509 -in "$ca/$name.pem" -noout -fingerprint -sha256 | cut -d= -f2)\",; done
  set_policy "{distrust: {fingerprints: [${fingerprints%,}]}}"
}

# Every store has the roots "system" and "added".
debian_with_two_roots() {
  debian python
  cp "$ca/added.pem" "$image/usr/share/ca-certificates/added.crt"
  echo added.crt >>"$image/etc/ca-certificates.conf"
  build update-ca-certificates
  append_root system /opt/python/certifi/cacert.pem
  append_root added /opt/python/certifi/cacert.pem
}

refused_by_all() {
  start_pod
  trusts app "OpenSSL GnuTLS Go Java requests" policy added '!system'
}

test_distrust_of_a_root_in_every_store() {
  debian_with_two_roots
  trusts plain "OpenSSL GnuTLS Go Java requests" system
  distrust system
  in_both_pods refused_by_all
  annotate rootgraft.dev/mounts fixed
  refused_by_all
}

test_distrust_in_a_vendors_jdk() {
  debian java21
  import_root jdk "$(own_cacerts java21)"
  import_root added "$(own_cacerts java21)"
  trusts plain Java jdk
  distrust jdk
  start_pod
  trusts app Java policy added '!jdk'
}

test_distrust_outlives_debians_update_tool() {
  debian_with_two_roots
  run_as default writable
  entrypoint='update-ca-certificates --fresh'
  trusts plain OpenSSL system added
  distrust system added
  start_pod
  trusts app "OpenSSL GnuTLS Go Java" policy '!added' '!system'
}

test_distrust_outlives_red_hats_update_tool() {
  red_hat
  cp "$ca/added.pem" "$image/etc/pki/ca-trust/source/anchors"
  run_as default writable
  entrypoint=update-ca-trust
  trusts plain p11-kit system added
  distrust system
  start_pod
  trusts app "p11-kit OpenSSL Java" policy added '!system'
}
