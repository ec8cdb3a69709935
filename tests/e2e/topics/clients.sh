# shellcheck shell=bash
# Real clients and the five layouts, without the policy and with it. Verdicts are for: company, image, stranger.

# The file that each family's own programs read, whatever the variables say.
declare -A native=(
  [distroless]=/etc/ssl/certs/ca-certificates.crt
  [alpine]=/etc/ssl/cert.pem
  [rhel]=/etc/pki/tls/certs/ca-bundle.crt
  [suse]=/etc/ssl/ca-bundle.pem
)

start_pods() {
  local family containers
  start_pod "debian-$1" "$(container app debian /clients/all)"
  containers=$(container scratch scratch /probe)
  for family in "${!native[@]}"; do
    containers+=", $(container "$family" "$family" "/probe, trust, roots=${native[$family]}")"
  done
  start_pod "layouts-$1" "$containers"
}

check_pods() {
  local when=$1 company=$2 family client lines
  expect "$when the policy, a static binary on scratch: $company" "$company refused refused" "$(output "layouts-$when" scratch)"
  for family in "${!native[@]}"; do
    lines=$(output "layouts-$when" "$family")
    expect "$when the policy, a static binary on $family: $company" "$company trusted refused" "$(answer "$lines" trust)"
    expect "$when the policy, ${native[$family]} on $family: $company" "$company trusted refused" \
      "$(answer "$lines" "roots=${native[$family]}")"
  done
  lines=$(output "debian-$when")
  for client in curl git requests node java; do
    expect "$when the policy, $client: $company" "$company trusted refused" "$(answer "$lines" $client)"
  done
}

install
drop_policies
new_namespace
start_pods without
trust_company
start_pods with
check_pods without refused
check_pods with trusted
expect "the injected image is the overlay's" "$IMAGE:$PRODUCT_TAG" "$(field pod/debian-with '.spec.initContainers[0].image')"
