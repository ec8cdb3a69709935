# shellcheck shell=bash
# The helper decides the variables, and the kubelet reads them from its file. Verdicts are for: company, image, stranger.

install
new_namespace
trust_company

# It exits with an error while earlier topics' pods are on their way out.
choice=$(target/dist/rootgraft status 2>&1 | grep env-files || true)
expect "by default, status says that env-files is off because of the 1.34 kubelet" yes \
  "$([[ $choice =~ off.*kubelet && $choice == *1.34* ]] && echo yes || echo "$choice")"
expect "and pods get plain variables" 0 "$(dry_run -o yaml | grep -c fileKeyRef)"

# So that no later topic gets this server.
trap uninstall EXIT
roll_servers set env deployment/rootgraft ROOTGRAFT_POD_FEATURES=env-files
eventually all_inject fileKeyRef
register_sidecar_webhook

start_pod debian "$(container app debian "sh, -c, 'env | sed \"s/=/: /\"; /clients/all'")"
METADATA=$WITH_SIDECAR start_pod layouts "$(container plain distroless \
  '/probe, env=SSL_CERT_FILE, env=NODE_EXTRA_CA_CERTS, env=JDK_JAVA_OPTIONS, trust, stay'), $(
  CALL='company successor stranger' container own-env own-env '/probe, env=SSL_CERT_FILE, roots=/opt/app/roots.pem, stay')"

lines=$(last_output layouts plain)
expect "Node's variable is set, since Node reads no store" /var/run/rootgraft/bundle.pem "$(answer "$lines" env=NODE_EXTRA_CA_CERTS)"
expect "Java's is set in an image that has no JDK yet" @/var/run/rootgraft/java.options "$(answer "$lines" env=JDK_JAVA_OPTIONS)"
expect "SSL_CERT_FILE is unset, since the system's store is reached" unset "$(answer "$lines" env=SSL_CERT_FILE)"
expect "a static binary trusts the CA" "trusted trusted refused" "$(answer "$lines" trust)"

lines=$(last_output layouts own-env)
expect "the image's own SSL_CERT_FILE stays" /opt/app/roots.pem "$(answer "$lines" env=SSL_CERT_FILE)"
expect "that file keeps its root and gains the CA" "trusted trusted refused" "$(answer "$lines" roots=/opt/app/roots.pem)"
check_sidecar "with env-files" layouts

lines=$(output debian)
expect "on Debian with a JDK, only Node's of these variables is set" NODE_EXTRA_CA_CERTS \
  "$(grep -oE '^(SSL_CERT_FILE|NODE_EXTRA_CA_CERTS|REQUESTS_CA_BUNDLE|JDK_JAVA_OPTIONS)' <<<"$lines" | paste -sd ' ')"
for client in curl git requests node java; do
  expect "$client trusts the CA" "trusted trusted refused" "$(answer "$lines" $client)"
done
