# shellcheck shell=bash
# The helper's size, and its memory on layouts that are made to hurt. None may cost the image a file or the app its CA.
# shellcheck disable=SC2154,SC2034

# A limit on address space is stricter than one on memory in use.
start_pod_in_16_mib() {
  local limits=(--as=$((16 << 20)) --cpu=30)
  start_pod
}

# withstands: for the image as the test has made it.
withstands() {
  record_plain
  in_both_pods is_unharmed
}

is_unharmed() {
  start_pod_in_16_mib
  expect_no_differences
  inspect app has_the_ca_by_default
}

# A store may be left as it is, if the variable then leads past it.
has_the_ca_by_default() {
  local named
  named=$(env -i "${variables[@]}" | sed -n 's/^SSL_CERT_FILE=//p')
  has_the_ca /var/run/rootgraft/bundle.pem "${named:-/etc/ssl/certs/ca-certificates.crt}"
}

test_the_helper_is_small() {
  local size
  size=$(stat -c %s "$work/helper-image/rootgraft-init")
  ((size <= 2 << 20)) || fail "the helper has $size bytes"
}

test_memory_with_every_client_in_one_image() {
  debian python conda java8 java17 java21 node tools uv
  in_both_pods start_pod_in_16_mib
  trusts app GnuTLS system policy
  annotate rootgraft.dev/mounts fixed
  start_pod_in_16_mib
}

test_memory_with_a_bundle_of_40_mb() {
  stand_in distroless
  for _ in {1..180}; do cat "$work/ca-certificates.crt"; done >"$image/etc/ssl/certs/ca-certificates.crt"
  withstands
}

test_memory_with_large_files_beside_the_bundle() {
  stand_in distroless
  truncate -s 200M "$image/etc/ssl/certs/sparse.pem"
  { echo '-----BEGIN CERTIFICATE-----' && head -c 30M /dev/zero | tr '\0' A; } >"$image/etc/ssl/certs/0123abcd.0"
  withstands
}

test_memory_with_30000_names_in_the_store() {
  stand_in distroless
  seq -f "$image/etc/ssl/certs/%0200.0f.pem" 15000 | xargs touch
  seq -f "/missing/%08.0f.0" 15000 | xargs ln -s -t "$image/etc/ssl/certs"
  withstands
}

test_memory_with_100_copies_of_the_bundle() {
  stand_in distroless
  for name in {10000000..10000099}; do cp "$work/ca-certificates.crt" "$image/etc/ssl/certs/$name.0"; done
  withstands
}

test_memory_with_cycles_a_pipe_and_deep_folders() {
  stand_in distroless
  (
    cd "$image/etc/ssl/certs" || exit
    ln -s . self && ln -s / top && ln -s a.pem b.pem && ln -s b.pem a.pem && ln -s /dev/zero 0123abcd.0
    mkdir -p "$(printf 'd/%.0s' {1..1000})"
  )
  withstands
  mkfifo "$image/etc/ssl/certs/0123abcd.1"
  withstands
}

test_memory_with_60_jdks_and_truststores_that_lie() {
  local jdk
  stand_in distroless
  for jdk in "$image"/usr/lib/jvm/jdk{10..69}; do
    install -D -m 644 "$work/cacerts" "$jdk/lib/security/cacerts"
    install -D /dev/null "$jdk/bin/java"
  done
  # One claims two billion entries, the first of two gigabytes. The other is 100 MB.
  printf '\xfe\xed\xfe\xed\0\0\0\2\x7f\xff\xff\xff\0\0\0\2\0\1a\0\0\0\0\0\0\0\0\0\5X.509\x7f\xff\xff\xff' \
    >"$image/usr/lib/jvm/jdk10/lib/security/cacerts"
  truncate -s 100M "$image/usr/lib/jvm/jdk11/lib/security/cacerts"
  withstands
}

test_memory_with_large_package_bundles_and_settings() {
  local packages
  stand_in distroless
  packages=$image/usr/local/lib/python3.13/site-packages
  mkdir -p "$packages/certifi"
  for _ in {1..100}; do cat "$work/ca-certificates.crt"; done >"$packages/certifi/cacert.pem"
  truncate -s 100M "$image"/etc/{pip.conf,ca-certificates.conf}
  image_env[0]=PATH=/usr/local/bin:$(seq -s : -f /%.0f 10000)
  withstands
}
