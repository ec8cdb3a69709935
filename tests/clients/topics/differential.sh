# shellcheck shell=bash
# Each image layout with injection and without. differences.sh says what may differ.
# shellcheck disable=SC2154,SC2034,SC2016

# has_the_ca FILE...: for `inspect`. Without this, doing nothing at all would pass.
has_the_ca() {
  local path resolved
  for path; do
    resolve "$path" || fail "$path leads nowhere"
    grep -qF "$(sed -n 2p "$ca/policy.pem")" "$root$resolved" || fail "$path lacks the CA"
  done
}

# as_if_built_with_the_ca [BUNDLE]...: the released paths and the family's own have the CA, and nothing else differs.
as_if_built_with_the_ca() {
  local who root_mode
  image_env+=(LANG=C.UTF-8 "GREETING=it's \"here\"")
  record_plain
  # The last is an image whose own USER is not root, which only the helper learns.
  for who in default/0 12345/0 default/1000; do
    for root_mode in writable read-only; do
      echo "=== as $who with a $root_mode root"
      image_user=${who#*/}
      run_as "${who%/*}" $root_mode
      start_pod
      expect_no_differences
      inspect app has_the_ca /var/run/rootgraft/bundle.pem /etc/ssl/certs/ca-certificates.crt "$@"
    done
  done
}

test_differential_debian() { debian; as_if_built_with_the_ca /usr/lib/ssl/cert.pem; }
test_differential_debian_with_packages() {
  debian python java8 node
  # Our variables lead requests away from certifi to the system's bundle, which so must gain certifi's newer roots.
  shared_bundle=/opt/python/certifi/cacert.pem as_if_built_with_the_ca /opt/node/ssl/cacert.pem
}
test_differential_debian_slim() { slim; as_if_built_with_the_ca; }
test_differential_scratch() { stand_in scratch; as_if_built_with_the_ca; }
test_differential_distroless() { stand_in distroless; as_if_built_with_the_ca; }
test_differential_alpine() { stand_in alpine; as_if_built_with_the_ca /etc/ssl/cert.pem; }
test_differential_rhel() { stand_in rhel; as_if_built_with_the_ca /etc/pki/tls/{cert.pem,certs/ca-bundle{,.trust}.crt}; }
test_differential_suse() { stand_in suse; as_if_built_with_the_ca /etc/ssl/ca-bundle.pem; }

test_differential_notices_fixed_mounts() {
  local found
  debian
  annotate rootgraft.dev/mounts fixed
  record_plain
  start_pod
  found=$(differences)
  expect_in "another family's folder" "new: /var/lib/ca-certificates" "$found"
  expect_in "a file that became a link" "type f became l: /etc/ssl/certs/ca-certificates.crt" "$found"
}

# What an app does to a writable slot is still there for the comparison to find.
test_differential_notices_each_kind_of_damage() {
  local found part
  debian
  run_as default writable
  record_plain
  start_pod
  app bash -ec 'cd /etc/ssl/certs
    cat /srv/ca/stranger.pem >>ca-certificates.crt
    keytool -delete -cacerts -storepass changeit -alias debian:system.pem
    cp /srv/ca/stranger.pem 0123abcd.0
    chmod 700 java && chown 33 java/cacerts && ln -sf elsewhere system.pem && rm /usr/local/share/ca-certificates/system.crt'
  image_env=("${image_env[0]}" HOME=/elsewhere)
  found=$(differences)
  for part in "ca-certificates.crt differs" "cacerts differs" "0123abcd.0 is new" "mode 755 became 700" "owner 0:0 became 33:0" \
    "became one to elsewhere" "gone: /usr/local/share/ca-certificates/system.crt" "lost the variable HOME" "new variable HOME"; do
    expect_in "the differences" "$part" "$found"
  done
}
