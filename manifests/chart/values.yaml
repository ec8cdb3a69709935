image:
  # The server runs this image, and so does the first init container of every injected pod.
  repository: rootgraft
  # Default: the chart's appVersion.
  tag: ""
  # Wins over the tag, as in sha256:...
  digest: ""
  pullPolicy: IfNotPresent
  # Names of pull Secrets in rootgraft's namespace, for the server.
  pullSecrets: []
  # The name of a pull Secret to add to injected pods. It must exist in each of their namespaces.
  injectedPullSecret: ""

# No webhook is called for these, and no controller touches them. rootgraft's own namespace is always added.
# Add the namespaces of your network plugin and of your registry.
excludedNamespaces: [kube-system]
# Names of containers to leave alone in every pod, beside service meshes' own.
skipContainers: []
# More pods and containers to leave alone, each as LABEL[=VALUE][:CONTAINER] with * as a wildcard.
leaveAlone: []
# What injected pods may use: auto, none, env-files, image-volumes, or those two with a comma.
podFeatures: auto
# RuntimeClasses that cannot follow steered mounts, with * as a wildcard. Their pods mount whole volumes.
fixedMounts: ["kata*"]
# `own-namespace` removes the permission to read Secrets elsewhere.
secretAccess: all
# `false` removes the permission to restart workloads; `onChange: Rollout` then only reports.
rollouts: true
# The kinds of target that policies may write. Each of secrets, cluster-trust-bundles and ca-bundles adds permissions.
targets: [config-maps]

# What the API server does while rootgraft does not answer.
failurePolicy:
  pods: Ignore
  # In namespaces labelled rootgraft.dev/required=true.
  requiredPods: Fail
  namespaces: Fail
  # For an update that changes only annotations. Say Fail if a rule on annotations must hold against a determined writer.
  namespaceAnnotations: Ignore
  policies: Fail
  configMaps: Fail
timeoutSeconds: 10
# On both webhook configurations. This one keeps AKS from rewriting their selectors, which would fail the next upgrade.
webhookAnnotations:
  admissions.enforcer/disabled: "true"
# For an API server that presents a client certificate to admission webhooks. Other callers are then refused.
clientCertificate:
  # A ConfigMap in rootgraft's namespace, whose key ca.crt holds the certificate's CA.
  caConfigMap: ""
  # The common names that it may have. Empty: any.
  names: []
# For a control plane that cannot reach pods' addresses. Each replica then takes these ports of its node.
hostNetwork: false
ports: {webhook: 9443, admin: 8080}

certificates:
  # self-issued, cert-manager, or external: you keep the Secret rootgraft-tls current.
  mode: self-issued
  # For cert-manager, as in {kind: ClusterIssuer, name: internal}. The issuer must fill in ca.crt.
  # Default: a self-signing ClusterIssuer that the chart creates.
  issuerRef: {}

# A first ClusterTrustPolicy, applied once the webhook answers. Upgrades update it; uninstalling keeps it.
policy:
  name: company
  # Empty: no policy.
  spec: {}

log:
  format: text
  level: info
# More ROOTGRAFT_* variables, as in a container's `env`.
extraEnv: []

replicas: 2
# From docs/performance.md and docs/limits.md: the leader of a large cluster, plus the worst traffic for the limit.
resources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 384Mi}
# Default: a PriorityClass of the highest ordinary priority, which the chart creates.
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
# Default: spread over nodes and zones where that is possible.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
# No UID is named, so the image's applies, or the one that OpenShift assigns.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

networkPolicy:
  enabled: false
  # Peers that may reach the webhooks, which must include the API servers. Empty: all.
  webhookFrom: []
  # Peers that may read metrics. Empty: all.
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap with the label that Grafana's sidecar looks for.
  dashboard: false
  # Added to all three.
  labels: {}
