# shellcheck shell=bash
# Entrypoints that rebuild a store. They need root and a writable root.
# shellcheck disable=SC2154,SC2034,SC2016

ADD_A_ROOT='cp /srv/ca/added.pem /usr/local/share/ca-certificates/added.crt && update-ca-certificates'

# survives CLIENT...: after $entrypoint, each client trusts all but the stranger.
# Each call gets a new container on the same volumes, so a second one also stands for a restart.
survives() { trusts app "$*" policy system added '!stranger'; }

# An image in which requests follows the system's store even without us.
debian_with_requests() {
  debian python
  image_env+=(REQUESTS_CA_BUNDLE=/etc/ssl/certs/ca-certificates.crt)
}

test_debians_update_tool() {
  debian_with_requests
  run_as default writable
  entrypoint=$ADD_A_ROOT
  trusts plain curl system added '!policy'
  start_pod
  survives curl wget requests Java
  entrypoint+=' --fresh && dpkg-reconfigure -f noninteractive ca-certificates'
  survives GnuTLS Node
}

test_debians_update_tool_twice_with_a_volume_of_local_roots() {
  debian_with_requests
  run_as default writable
  install -D -m 644 "$ca/added.pem" "$dir/volumes/local/added.crt"
  install -m 644 "$ca/system.pem" "$dir/volumes/local/system.crt"
  mount_volume local /usr/local/share/ca-certificates '{readOnly: true}'
  entrypoint='update-ca-certificates && update-ca-certificates'
  trusts plain curl system added '!policy'
  start_pod
  survives GnuTLS curl folder:/etc/ssl/certs requests Java
  expect "the volume" "added.crt system.crt" "$(app ls -A /usr/local/share/ca-certificates | xargs)"
  entrypoint+=' --fresh'
  survives GnuTLS folder:/etc/ssl/certs
}

test_ca_certificates_installed_at_start() {
  slim
  run_as default writable
  entrypoint="DEBIAN_FRONTEND=noninteractive dpkg -i /srv/ca-certificates_*.deb && $ADD_A_ROOT"
  trusts plain OpenSSL added '!policy'
  start_pod
  for _ in start restart; do
    trusts app "file:/etc/ssl/certs/ca-certificates.crt folder:/etc/ssl/certs OpenSSL" added policy '!stranger'
  done
}

test_red_hats_update_tool() {
  red_hat python
  image_env+=(REQUESTS_CA_BUNDLE=/etc/pki/tls/certs/ca-bundle.crt)
  run_as default writable
  entrypoint='cp /srv/ca/added.pem /etc/pki/ca-trust/source/anchors && update-ca-trust'
  trusts plain requests system added '!policy'
  start_pod
  survives requests Java
  survives p11-kit file:/etc/ssl/certs/ca-certificates.crt folder:/etc/pki/ca-trust/extracted/pem/directory-hash
}

test_an_entrypoint_imports_into_its_jdks_cacerts() {
  debian java17
  run_as default writable
  entrypoint='keytool -importcert -noprompt -cacerts -storepass changeit -alias added -file /srv/ca/added.pem'
  trusts plain Java added '!policy'
  start_pod
  trusts app Java added policy '!stranger'
  # The slot outlives the container, so a restart must delete the alias before it imports it again.
  entrypoint="keytool -delete -cacerts -storepass changeit -alias added; $entrypoint"
  trusts app Java added policy '!stranger'
}
