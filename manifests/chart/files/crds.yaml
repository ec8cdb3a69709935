apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: rootgraft
  name: clustertrustpolicies.rootgraft.dev
spec:
  group: rootgraft.dev
  names:
    categories:
    - rootgraft
    kind: ClusterTrustPolicy
    plural: clustertrustpolicies
    shortNames:
    - ctp
    singular: clustertrustpolicy
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Makes the pods of many namespaces trust a set of CAs.
        properties:
          spec:
            description: Which CAs the pods of many namespaces trust.
            properties:
              conversionData:
                description: >-
                  Written by the conversion webhook when an annotation has no room for what
                  v1alpha1 alone can say.
                type: string
              delivery:
                description: |-
                  How pods get the roots, unless their annotation `rootgraft.dev/delivery` says otherwise. `Merge`, the default,
                  adds them to the image's stores in an init container. `Projected` mounts a complete store that follows changes.
                  With `None`, the policy only writes its `targets`.
                enum:
                - Merge
                - Projected
                - None
                type: string
              distrust:
                description: >-
                  Roots that leave every store that is written for a pod, whichever policy, image
                  or package they came from.
                properties:
                  fingerprints:
                    description: The SHA-256 of each certificate, in either case, with or without colons.
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                  sources:
                    description: Where more such certificates come from, in the form of `sources`.
                    items:
                      properties:
                        clusterTrustBundle:
                          description: ClusterTrustBundles, by name or by signer.
                          properties:
                            labelSelector:
                              description: "Absent or empty: all of the signer's bundles."
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                            name:
                              description: One ClusterTrustBundle. Excludes `signerName` and `labelSelector`.
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            signerName:
                              description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: set either name alone, or signerName with an optional labelSelector
                            rule: "has(self.name) ? !has(self.signerName) && !has(self.labelSelector) : has(self.signerName)"
                        configMap:
                          description: Certificates in a ConfigMap's `data` and `binaryData`.
                          properties:
                            keys:
                              description: "The keys to read. Default: all."
                              items:
                                type: string
                              type: array
                            name:
                              description: The object's name. Excludes `selector`.
                              maxLength: 253
                              minLength: 1
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            passwordKey:
                              description: >-
                                The key that holds the password of its PKCS#12 files. The empty password and
                                `changeit` need none.
                              type: string
                            selector:
                              description: Every object in the source namespace that matches.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                          type: object
                        inline:
                          description: PEM certificates.
                          type: string
                        secret:
                          description: Certificates in a Secret. Private keys are left out.
                          properties:
                            keys:
                              description: "The keys to read. Default: all."
                              items:
                                type: string
                              type: array
                            name:
                              description: The object's name. Excludes `selector`.
                              maxLength: 253
                              minLength: 1
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            passwordKey:
                              description: >-
                                The key that holds the password of its PKCS#12 files. The empty password and
                                `changeit` need none.
                              type: string
                            selector:
                              description: Every object in the source namespace that matches.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of configMap, secret, clusterTrustBundle and inline
                        rule: "(has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.clusterTrustBundle) ? 1 : 0) + (has(self.inline) ? 1 : 0) == 1"
                    maxItems: 1000
                    type: array
                type: object
              dropImageCertificates:
                description: >-
                  If true, a pod's stores hold the sources alone. Node and Deno keep their
                  built-in roots.
                type: boolean
              namespaceSelector:
                description: "The namespaces in scope. Absent or empty: every namespace."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present with these values.
                    type: object
                type: object
              onChange:
                description: "Whether outdated pods are only counted, or their workloads restarted. Default: `Report`."
                enum:
                - Report
                - Rollout
                type: string
              podSelector:
                description: "The pods in scope. Absent or empty: every pod."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present with these values.
                    type: object
                type: object
              proxy:
                description: A proxy for the pods, set as upper and lower case variables and as Java options.
                properties:
                  http:
                    description: The proxy for plain HTTP, such as `http://proxy:3128`.
                    type: string
                  https:
                    description: The proxy for HTTPS.
                    type: string
                  noProxy:
                    description: >-
                      Hosts, domain suffixes and CIDR ranges that bypass it. The API server,
                      localhost, `.svc` and `.cluster.local` always do.
                    items:
                      type: string
                    type: array
                type: object
              publicRoots:
                description: "When rootgraft's built-in public roots are added. Default: `IfImageHasNone`, which holds for any `Projected` pod."
                enum:
                - IfImageHasNone
                - Always
                - Never
                type: string
              rollout:
                description: "The brake on `onChange: Rollout`."
                properties:
                  deadline:
                    description: "A restart has failed if its workload is not as available as before after this long. Default: `10m`."
                    type: string
                  haltAfter:
                    description: "Failed restarts in this many namespaces halt the policy's rollout. Default: 3."
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxConcurrent:
                    description: "How many restarts may be under way at once, each in another namespace. Default: 3."
                    format: int32
                    minimum: 1.0
                    type: integer
                  paused:
                    description: If true, no restart begins.
                    type: boolean
                type: object
              skipExpired:
                description: If true, certificates are left out once they have expired.
                type: boolean
              sourceNamespace:
                description: "Where the ConfigMaps and Secrets in `sources` are. Default: rootgraft's own namespace."
                type: string
              sources:
                description: Where the certificates come from. Each entry has exactly one of its four fields.
                items:
                  properties:
                    clusterTrustBundle:
                      description: ClusterTrustBundles, by name or by signer.
                      properties:
                        labelSelector:
                          description: "Absent or empty: all of the signer's bundles."
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                        name:
                          description: One ClusterTrustBundle. Excludes `signerName` and `labelSelector`.
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        signerName:
                          description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set either name alone, or signerName with an optional labelSelector
                        rule: "has(self.name) ? !has(self.signerName) && !has(self.labelSelector) : has(self.signerName)"
                    configMap:
                      description: Certificates in a ConfigMap's `data` and `binaryData`.
                      properties:
                        keys:
                          description: "The keys to read. Default: all."
                          items:
                            type: string
                          type: array
                        name:
                          description: The object's name. Excludes `selector`.
                          maxLength: 253
                          minLength: 1
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        passwordKey:
                          description: >-
                            The key that holds the password of its PKCS#12 files. The empty password and
                            `changeit` need none.
                          type: string
                        selector:
                          description: Every object in the source namespace that matches.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                    inline:
                      description: PEM certificates.
                      type: string
                    secret:
                      description: Certificates in a Secret. Private keys are left out.
                      properties:
                        keys:
                          description: "The keys to read. Default: all."
                          items:
                            type: string
                          type: array
                        name:
                          description: The object's name. Excludes `selector`.
                          maxLength: 253
                          minLength: 1
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        passwordKey:
                          description: >-
                            The key that holds the password of its PKCS#12 files. The empty password and
                            `changeit` need none.
                          type: string
                        selector:
                          description: Every object in the source namespace that matches.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of configMap, secret, clusterTrustBundle and inline
                    rule: "(has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.clusterTrustBundle) ? 1 : 0) + (has(self.inline) ? 1 : 0) == 1"
                maxItems: 1000
                type: array
              targetNamespaces:
                description: If not empty, a namespace must be listed here and match `namespaceSelector`.
                items:
                  type: string
                type: array
              targets:
                description: >-
                  More objects that get the roots. Each entry has exactly one of `configMap`,
                  `secret`, `clusterTrustBundle` and `caBundle`.
                items:
                  properties:
                    caBundle:
                      description: >-
                        The `caBundle` of webhook configurations, CRDs and APIServices. Only for a
                        ClusterTrustPolicy.
                      properties:
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      required:
                      - selector
                      type: object
                    clusterTrustBundle:
                      description: A ClusterTrustBundle. Only for a ClusterTrustPolicy.
                      properties:
                        name:
                          description: An object of this name is made.
                          type: string
                      required:
                      - name
                      type: object
                    configMap:
                      description: ConfigMaps in each namespace in scope.
                      properties:
                        name:
                          description: An object of this name is made. Excludes `selector`.
                          type: string
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                    files:
                      description: "The keys of a ConfigMap or a Secret. Default: `ca.crt` as PEM."
                      items:
                        properties:
                          format:
                            description: "Default: `PEM`."
                            enum:
                            - PEM
                            - JKS
                            - PKCS12
                            type: string
                          key:
                            description: The key in the object.
                            type: string
                          password:
                            description: "It protects nothing, but some programs insist on one. Default: `changeit` for JKS, and none for PKCS12."
                            type: string
                        required:
                        - key
                        type: object
                      maxItems: 10
                      type: array
                    metadata:
                      description: Added to each object. Not for `caBundle`.
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    publicRoots:
                      description: If true, rootgraft's built-in public roots are added.
                      type: boolean
                    secret:
                      description: Secrets in each namespace in scope.
                      properties:
                        name:
                          description: An object of this name is made. Excludes `selector`.
                          type: string
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                  type: object
                maxItems: 20
                type: array
              variables:
                description: Changes to the default set of environment variables.
                properties:
                  add:
                    description: Known variables to set as well, such as `JAVA_TOOL_OPTIONS` or `AWS_CA_BUNDLE`.
                    items:
                      enum:
                      - SSL_CERT_FILE
                      - NODE_EXTRA_CA_CERTS
                      - REQUESTS_CA_BUNDLE
                      - GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
                      - DENO_CERT
                      - AWS_CA_BUNDLE
                      - CARGO_HTTP_CAINFO
                      - CURL_CA_BUNDLE
                      - GIT_SSL_CAINFO
                      - HTTPLIB2_CA_CERTS
                      - NIX_SSL_CERT_FILE
                      - PIP_CERT
                      - JDK_JAVA_OPTIONS
                      - JAVA_TOOL_OPTIONS
                      - PGSSLROOTCERT
                      type: string
                    type: array
                  remove:
                    description: Default variables to leave out.
                    items:
                      enum:
                      - SSL_CERT_FILE
                      - NODE_EXTRA_CA_CERTS
                      - REQUESTS_CA_BUNDLE
                      - GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
                      - DENO_CERT
                      - AWS_CA_BUNDLE
                      - CARGO_HTTP_CAINFO
                      - CURL_CA_BUNDLE
                      - GIT_SSL_CAINFO
                      - HTTPLIB2_CA_CERTS
                      - NIX_SSL_CERT_FILE
                      - PIP_CERT
                      - JDK_JAVA_OPTIONS
                      - JAVA_TOOL_OPTIONS
                      - PGSSLROOTCERT
                      type: string
                    type: array
                type: object
            type: object
          status:
            properties:
              bundleBytes:
                description: The bundle's size as PEM.
                format: int64
                type: integer
              bundleDigest:
                description: >-
                  Changes exactly when the set of trusted or of distrusted certificates does.
                  Absent until there has been a good bundle.
                type: string
              certificates:
                description: How many certificates the bundle holds.
                format: int64
                type: integer
              conditions:
                description: |-
                  `Ready` is true when every required source is usable and the bundle is in every namespace in scope and every target.
                  `PodsCounted` is present, and false, while the counts of pods are those of an earlier bundle or spec.
                  `RolloutHalted` is true while restarts have failed in `rollout.haltAfter` namespaces.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configMap:
                description: The name of the ConfigMap that holds the bundle in each namespace.
                type: string
              currentPods:
                description: How many pods have the current bundle and settings, for all of their clients.
                format: int64
                type: integer
              distrusted:
                description: How many certificates the policy distrusts.
                format: int64
                type: integer
              earliestExpiry:
                description: When the first of them expires.
                type: string
              leftoverPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              leftoverPods:
                description: How many pods still carry the bundle, though the policy no longer covers them.
                format: int64
                type: integer
              missedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              missedPods:
                description: How many pods the policy matches but did not reach.
                format: int64
                type: integer
              namespaces:
                description: How many namespaces hold the current bundle.
                format: int64
                type: integer
              notRestarted:
                description: The first hundred of them, and why.
                items:
                  type: string
                type: array
              notRestartedWorkloads:
                description: "How many workloads `onChange: Rollout` cannot bring up to date."
                format: int64
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partialPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              partialPods:
                description: >-
                  How many have them too, but keep some clients from them with a mount or
                  variable of their own.
                format: int64
                type: integer
              refreshedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              refreshedPods:
                description: >-
                  How many `Projected` pods started with an earlier bundle. Their files follow; a
                  running program may not.
                format: int64
                type: integer
              restarts:
                description: Restarts that are under way, have failed, or have left outdated pods.
                items:
                  properties:
                    annotation:
                      description: >-
                        The value of `rootgraft.dev/revision` on its template, unless that is
                        `revision`.
                      type: string
                    available:
                      description: How many of its pods were available before.
                      format: int64
                      type: integer
                    failed:
                      description: It missed the deadline or crashed, and the workload has not recovered since.
                      type: boolean
                    injected:
                      description: Whether its pods had been injected before.
                      type: boolean
                    recovered:
                      description: Since when it has been as available as before, until that has lasted.
                      type: string
                    repeats:
                      description: How often it was restarted for this revision before.
                      format: int64
                      type: integer
                    revision:
                      description: A digest of the bundles and settings that its pods should have.
                      type: string
                    state:
                      description: "`Starting` and `UnderWay` hold a place. `Refused`: the API server did not take the change to the workload."
                      enum:
                      - Starting
                      - Refused
                      - UnderWay
                      - Ended
                      type: string
                    time:
                      description: When it began.
                      type: string
                    workload:
                      description: "`namespace/Kind/name`."
                      type: string
                  required:
                  - revision
                  - time
                  - workload
                  type: object
                type: array
              roots:
                description: The ten certificates that expire first.
                items:
                  properties:
                    fingerprint:
                      description: SHA-256.
                      type: string
                    notAfter:
                      type: string
                    subject:
                      type: string
                  required:
                  - fingerprint
                  - notAfter
                  - subject
                  type: object
                type: array
              stalePodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              stalePods:
                description: How many pods have an outdated bundle or outdated settings.
                format: int64
                type: integer
              targetProblems:
                description: The first ten of those that cannot be written, and why.
                items:
                  type: string
                type: array
              targets:
                description: How many objects of its `targets` hold it.
                format: int64
                type: integer
              targetsOutOfStep:
                description: How many do not.
                format: int64
                type: integer
              waiting:
                description: What they wait for, in the first ten namespaces.
                items:
                  type: string
                type: array
              waitingWorkloads:
                description: How many workloads wait for a restart.
                format: int64
                type: integer
              warnings:
                description: What was left out of the bundle or looks wrong in it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: ClusterTrustPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Certificates
      type: integer
      jsonPath: .status.certificates
    - name: Expires
      type: string
      jsonPath: .status.earliestExpiry
    - name: Namespaces
      type: integer
      jsonPath: .status.namespaces
    - name: Stale
      type: integer
      jsonPath: .status.stalePods
    - name: Missed
      type: integer
      jsonPath: .status.missedPods
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Refreshed
      type: integer
      jsonPath: .status.refreshedPods
    - name: Current
      type: integer
      jsonPath: .status.currentPods
    - name: Halted
      type: string
      jsonPath: .status.conditions[?(@.type=="RolloutHalted")].status
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Makes the pods of many namespaces trust a set of CAs.
        properties:
          spec:
            description: Which CAs the pods of many namespaces trust.
            properties:
              clusterTrustBundles:
                description: ClusterTrustBundles, by name or by signer.
                items:
                  properties:
                    labelSelector:
                      description: "Absent or empty: all of the signer's bundles."
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present with these values.
                          type: object
                      type: object
                    name:
                      description: One ClusterTrustBundle.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                    path:
                      description: Kept, and has no effect.
                      type: string
                    signerName:
                      description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                      type: string
                  type: object
                type: array
              configMaps:
                description: ConfigMaps that hold certificates.
                items:
                  properties:
                    items:
                      description: "The keys to read. Default: all."
                      items:
                        properties:
                          key:
                            description: The key to read.
                            type: string
                          mode:
                            description: Kept, and has no effect.
                            format: int32
                            type: integer
                          path:
                            description: Kept, and has no effect.
                            type: string
                        required:
                        - key
                        type: object
                      type: array
                    name:
                      description: The object's name.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                  type: object
                type: array
              conversionData:
                description: >-
                  Written by the conversion webhook when an annotation has no room for what v1
                  alone can say.
                type: string
              dropImageCertificates:
                description: If true, a pod's stores hold the sources alone.
                type: boolean
              installNamespace:
                description: "Where the ConfigMaps and Secrets are: v1's `sourceNamespace`."
                type: string
              secrets:
                description: Secrets that hold certificates.
                items:
                  properties:
                    items:
                      description: "The keys to read. Default: all."
                      items:
                        properties:
                          key:
                            description: The key to read.
                            type: string
                          mode:
                            description: Kept, and has no effect.
                            format: int32
                            type: integer
                          path:
                            description: Kept, and has no effect.
                            type: string
                        required:
                        - key
                        type: object
                      type: array
                    name:
                      description: The object's name.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                  type: object
                type: array
              targetNamespaces:
                description: If not empty, the namespaces in scope.
                items:
                  type: string
                type: array
            type: object
          status:
            properties:
              bundleBytes:
                description: The bundle's size as PEM.
                format: int64
                type: integer
              bundleDigest:
                description: >-
                  Changes exactly when the set of trusted or of distrusted certificates does.
                  Absent until there has been a good bundle.
                type: string
              certificates:
                description: How many certificates the bundle holds.
                format: int64
                type: integer
              conditions:
                description: |-
                  `Ready` is true when every required source is usable and the bundle is in every namespace in scope and every target.
                  `PodsCounted` is present, and false, while the counts of pods are those of an earlier bundle or spec.
                  `RolloutHalted` is true while restarts have failed in `rollout.haltAfter` namespaces.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configMap:
                description: The name of the ConfigMap that holds the bundle in each namespace.
                type: string
              currentPods:
                description: How many pods have the current bundle and settings, for all of their clients.
                format: int64
                type: integer
              distrusted:
                description: How many certificates the policy distrusts.
                format: int64
                type: integer
              earliestExpiry:
                description: When the first of them expires.
                type: string
              leftoverPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              leftoverPods:
                description: How many pods still carry the bundle, though the policy no longer covers them.
                format: int64
                type: integer
              missedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              missedPods:
                description: How many pods the policy matches but did not reach.
                format: int64
                type: integer
              namespaces:
                description: How many namespaces hold the current bundle.
                format: int64
                type: integer
              notRestarted:
                description: The first hundred of them, and why.
                items:
                  type: string
                type: array
              notRestartedWorkloads:
                description: "How many workloads `onChange: Rollout` cannot bring up to date."
                format: int64
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partialPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              partialPods:
                description: >-
                  How many have them too, but keep some clients from them with a mount or
                  variable of their own.
                format: int64
                type: integer
              refreshedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              refreshedPods:
                description: >-
                  How many `Projected` pods started with an earlier bundle. Their files follow; a
                  running program may not.
                format: int64
                type: integer
              restarts:
                description: Restarts that are under way, have failed, or have left outdated pods.
                items:
                  properties:
                    annotation:
                      description: >-
                        The value of `rootgraft.dev/revision` on its template, unless that is
                        `revision`.
                      type: string
                    available:
                      description: How many of its pods were available before.
                      format: int64
                      type: integer
                    failed:
                      description: It missed the deadline or crashed, and the workload has not recovered since.
                      type: boolean
                    injected:
                      description: Whether its pods had been injected before.
                      type: boolean
                    recovered:
                      description: Since when it has been as available as before, until that has lasted.
                      type: string
                    repeats:
                      description: How often it was restarted for this revision before.
                      format: int64
                      type: integer
                    revision:
                      description: A digest of the bundles and settings that its pods should have.
                      type: string
                    state:
                      description: "`Starting` and `UnderWay` hold a place. `Refused`: the API server did not take the change to the workload."
                      enum:
                      - Starting
                      - Refused
                      - UnderWay
                      - Ended
                      type: string
                    time:
                      description: When it began.
                      type: string
                    workload:
                      description: "`namespace/Kind/name`."
                      type: string
                  required:
                  - revision
                  - time
                  - workload
                  type: object
                type: array
              roots:
                description: The ten certificates that expire first.
                items:
                  properties:
                    fingerprint:
                      description: SHA-256.
                      type: string
                    notAfter:
                      type: string
                    subject:
                      type: string
                  required:
                  - fingerprint
                  - notAfter
                  - subject
                  type: object
                type: array
              stalePodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              stalePods:
                description: How many pods have an outdated bundle or outdated settings.
                format: int64
                type: integer
              targetProblems:
                description: The first ten of those that cannot be written, and why.
                items:
                  type: string
                type: array
              targets:
                description: How many objects of its `targets` hold it.
                format: int64
                type: integer
              targetsOutOfStep:
                description: How many do not.
                format: int64
                type: integer
              waiting:
                description: What they wait for, in the first ten namespaces.
                items:
                  type: string
                type: array
              waitingWorkloads:
                description: How many workloads wait for a restart.
                format: int64
                type: integer
              warnings:
                description: What was left out of the bundle or looks wrong in it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: ClusterTrustPolicy
        type: object
    served: true
    storage: false
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Certificates
      type: integer
      jsonPath: .status.certificates
    - name: Expires
      type: string
      jsonPath: .status.earliestExpiry
    - name: Namespaces
      type: integer
      jsonPath: .status.namespaces
    - name: Stale
      type: integer
      jsonPath: .status.stalePods
    - name: Missed
      type: integer
      jsonPath: .status.missedPods
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Refreshed
      type: integer
      jsonPath: .status.refreshedPods
    - name: Current
      type: integer
      jsonPath: .status.currentPods
    - name: Halted
      type: string
      jsonPath: .status.conditions[?(@.type=="RolloutHalted")].status
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions:
      - v1
      clientConfig:
        service:
          name: rootgraft
          namespace: rootgraft-system
          path: /convert
          port: 443
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: rootgraft
  name: trustpolicies.rootgraft.dev
spec:
  group: rootgraft.dev
  names:
    categories:
    - rootgraft
    kind: TrustPolicy
    plural: trustpolicies
    shortNames:
    - tp
    singular: trustpolicy
  scope: Namespaced
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Makes the pods of its own namespace trust a set of CAs.
        properties:
          spec:
            description: Which CAs the pods of one namespace trust.
            properties:
              conversionData:
                description: >-
                  Written by the conversion webhook when an annotation has no room for what
                  v1alpha1 alone can say.
                type: string
              delivery:
                description: |-
                  How pods get the roots, unless their annotation `rootgraft.dev/delivery` says otherwise. `Merge`, the default,
                  adds them to the image's stores in an init container. `Projected` mounts a complete store that follows changes.
                  With `None`, the policy only writes its `targets`.
                enum:
                - Merge
                - Projected
                - None
                type: string
              distrust:
                description: >-
                  Roots that leave every store that is written for a pod, whichever policy, image
                  or package they came from.
                properties:
                  fingerprints:
                    description: The SHA-256 of each certificate, in either case, with or without colons.
                    items:
                      type: string
                    maxItems: 1000
                    type: array
                  sources:
                    description: Where more such certificates come from, in the form of `sources`.
                    items:
                      properties:
                        clusterTrustBundle:
                          description: ClusterTrustBundles, by name or by signer.
                          properties:
                            labelSelector:
                              description: "Absent or empty: all of the signer's bundles."
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                            name:
                              description: One ClusterTrustBundle. Excludes `signerName` and `labelSelector`.
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            signerName:
                              description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                              type: string
                          type: object
                          x-kubernetes-validations:
                          - message: set either name alone, or signerName with an optional labelSelector
                            rule: "has(self.name) ? !has(self.signerName) && !has(self.labelSelector) : has(self.signerName)"
                        configMap:
                          description: Certificates in a ConfigMap's `data` and `binaryData`.
                          properties:
                            keys:
                              description: "The keys to read. Default: all."
                              items:
                                type: string
                              type: array
                            name:
                              description: The object's name. Excludes `selector`.
                              maxLength: 253
                              minLength: 1
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            passwordKey:
                              description: >-
                                The key that holds the password of its PKCS#12 files. The empty password and
                                `changeit` need none.
                              type: string
                            selector:
                              description: Every object in the source namespace that matches.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                          type: object
                        inline:
                          description: PEM certificates.
                          type: string
                        secret:
                          description: Certificates in a Secret. Private keys are left out.
                          properties:
                            keys:
                              description: "The keys to read. Default: all."
                              items:
                                type: string
                              type: array
                            name:
                              description: The object's name. Excludes `selector`.
                              maxLength: 253
                              minLength: 1
                              type: string
                            optional:
                              description: >-
                                If true, the bundle is published without this source while it is missing or
                                unusable.
                              type: boolean
                            passwordKey:
                              description: >-
                                The key that holds the password of its PKCS#12 files. The empty password and
                                `changeit` need none.
                              type: string
                            selector:
                              description: Every object in the source namespace that matches.
                              properties:
                                matchExpressions:
                                  description: Requirements that must all hold.
                                  items:
                                    properties:
                                      key:
                                        type: string
                                      operator:
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        items:
                                          type: string
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  type: array
                                matchLabels:
                                  additionalProperties:
                                    type: string
                                  description: Labels that must all be present with these values.
                                  type: object
                              type: object
                          type: object
                      type: object
                      x-kubernetes-validations:
                      - message: set exactly one of configMap, secret, clusterTrustBundle and inline
                        rule: "(has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.clusterTrustBundle) ? 1 : 0) + (has(self.inline) ? 1 : 0) == 1"
                    maxItems: 1000
                    type: array
                type: object
              dropImageCertificates:
                description: >-
                  If true, a pod's stores hold the sources alone. Node and Deno keep their
                  built-in roots.
                type: boolean
              onChange:
                description: "Whether outdated pods are only counted, or their workloads restarted. Default: `Report`."
                enum:
                - Report
                - Rollout
                type: string
              podSelector:
                description: "The pods in scope. Absent or empty: every pod."
                properties:
                  matchExpressions:
                    description: Requirements that must all hold.
                    items:
                      properties:
                        key:
                          type: string
                        operator:
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must all be present with these values.
                    type: object
                type: object
              proxy:
                description: A proxy for the pods, set as upper and lower case variables and as Java options.
                properties:
                  http:
                    description: The proxy for plain HTTP, such as `http://proxy:3128`.
                    type: string
                  https:
                    description: The proxy for HTTPS.
                    type: string
                  noProxy:
                    description: >-
                      Hosts, domain suffixes and CIDR ranges that bypass it. The API server,
                      localhost, `.svc` and `.cluster.local` always do.
                    items:
                      type: string
                    type: array
                type: object
              publicRoots:
                description: "When rootgraft's built-in public roots are added. Default: `IfImageHasNone`, which holds for any `Projected` pod."
                enum:
                - IfImageHasNone
                - Always
                - Never
                type: string
              rollout:
                description: "The brake on `onChange: Rollout`."
                properties:
                  deadline:
                    description: "A restart has failed if its workload is not as available as before after this long. Default: `10m`."
                    type: string
                  haltAfter:
                    description: "Failed restarts in this many namespaces halt the policy's rollout. Default: 3."
                    format: int32
                    minimum: 1.0
                    type: integer
                  maxConcurrent:
                    description: "How many restarts may be under way at once, each in another namespace. Default: 3."
                    format: int32
                    minimum: 1.0
                    type: integer
                  paused:
                    description: If true, no restart begins.
                    type: boolean
                type: object
              skipExpired:
                description: If true, certificates are left out once they have expired.
                type: boolean
              sources:
                description: Where the certificates come from. Each entry has exactly one of its four fields.
                items:
                  properties:
                    clusterTrustBundle:
                      description: ClusterTrustBundles, by name or by signer.
                      properties:
                        labelSelector:
                          description: "Absent or empty: all of the signer's bundles."
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                        name:
                          description: One ClusterTrustBundle. Excludes `signerName` and `labelSelector`.
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        signerName:
                          description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                          type: string
                      type: object
                      x-kubernetes-validations:
                      - message: set either name alone, or signerName with an optional labelSelector
                        rule: "has(self.name) ? !has(self.signerName) && !has(self.labelSelector) : has(self.signerName)"
                    configMap:
                      description: Certificates in a ConfigMap's `data` and `binaryData`.
                      properties:
                        keys:
                          description: "The keys to read. Default: all."
                          items:
                            type: string
                          type: array
                        name:
                          description: The object's name. Excludes `selector`.
                          maxLength: 253
                          minLength: 1
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        passwordKey:
                          description: >-
                            The key that holds the password of its PKCS#12 files. The empty password and
                            `changeit` need none.
                          type: string
                        selector:
                          description: Every object in the source namespace that matches.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                    inline:
                      description: PEM certificates.
                      type: string
                    secret:
                      description: Certificates in a Secret. Private keys are left out.
                      properties:
                        keys:
                          description: "The keys to read. Default: all."
                          items:
                            type: string
                          type: array
                        name:
                          description: The object's name. Excludes `selector`.
                          maxLength: 253
                          minLength: 1
                          type: string
                        optional:
                          description: >-
                            If true, the bundle is published without this source while it is missing or
                            unusable.
                          type: boolean
                        passwordKey:
                          description: >-
                            The key that holds the password of its PKCS#12 files. The empty password and
                            `changeit` need none.
                          type: string
                        selector:
                          description: Every object in the source namespace that matches.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: set exactly one of configMap, secret, clusterTrustBundle and inline
                    rule: "(has(self.configMap) ? 1 : 0) + (has(self.secret) ? 1 : 0) + (has(self.clusterTrustBundle) ? 1 : 0) + (has(self.inline) ? 1 : 0) == 1"
                maxItems: 1000
                type: array
              targets:
                description: >-
                  More objects that get the roots. Each entry has exactly one of `configMap`,
                  `secret`, `clusterTrustBundle` and `caBundle`.
                items:
                  properties:
                    caBundle:
                      description: >-
                        The `caBundle` of webhook configurations, CRDs and APIServices. Only for a
                        ClusterTrustPolicy.
                      properties:
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      required:
                      - selector
                      type: object
                    clusterTrustBundle:
                      description: A ClusterTrustBundle. Only for a ClusterTrustPolicy.
                      properties:
                        name:
                          description: An object of this name is made.
                          type: string
                      required:
                      - name
                      type: object
                    configMap:
                      description: ConfigMaps in each namespace in scope.
                      properties:
                        name:
                          description: An object of this name is made. Excludes `selector`.
                          type: string
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                    files:
                      description: "The keys of a ConfigMap or a Secret. Default: `ca.crt` as PEM."
                      items:
                        properties:
                          format:
                            description: "Default: `PEM`."
                            enum:
                            - PEM
                            - JKS
                            - PKCS12
                            type: string
                          key:
                            description: The key in the object.
                            type: string
                          password:
                            description: "It protects nothing, but some programs insist on one. Default: `changeit` for JKS, and none for PKCS12."
                            type: string
                        required:
                        - key
                        type: object
                      maxItems: 10
                      type: array
                    metadata:
                      description: Added to each object. Not for `caBundle`.
                      properties:
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        labels:
                          additionalProperties:
                            type: string
                          type: object
                      type: object
                    publicRoots:
                      description: If true, rootgraft's built-in public roots are added.
                      type: boolean
                    secret:
                      description: Secrets in each namespace in scope.
                      properties:
                        name:
                          description: An object of this name is made. Excludes `selector`.
                          type: string
                        selector:
                          description: The objects that exist and match are filled.
                          properties:
                            matchExpressions:
                              description: Requirements that must all hold.
                              items:
                                properties:
                                  key:
                                    type: string
                                  operator:
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: Labels that must all be present with these values.
                              type: object
                          type: object
                      type: object
                  type: object
                maxItems: 20
                type: array
              variables:
                description: Changes to the default set of environment variables.
                properties:
                  add:
                    description: Known variables to set as well, such as `JAVA_TOOL_OPTIONS` or `AWS_CA_BUNDLE`.
                    items:
                      enum:
                      - SSL_CERT_FILE
                      - NODE_EXTRA_CA_CERTS
                      - REQUESTS_CA_BUNDLE
                      - GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
                      - DENO_CERT
                      - AWS_CA_BUNDLE
                      - CARGO_HTTP_CAINFO
                      - CURL_CA_BUNDLE
                      - GIT_SSL_CAINFO
                      - HTTPLIB2_CA_CERTS
                      - NIX_SSL_CERT_FILE
                      - PIP_CERT
                      - JDK_JAVA_OPTIONS
                      - JAVA_TOOL_OPTIONS
                      - PGSSLROOTCERT
                      type: string
                    type: array
                  remove:
                    description: Default variables to leave out.
                    items:
                      enum:
                      - SSL_CERT_FILE
                      - NODE_EXTRA_CA_CERTS
                      - REQUESTS_CA_BUNDLE
                      - GRPC_DEFAULT_SSL_ROOTS_FILE_PATH
                      - DENO_CERT
                      - AWS_CA_BUNDLE
                      - CARGO_HTTP_CAINFO
                      - CURL_CA_BUNDLE
                      - GIT_SSL_CAINFO
                      - HTTPLIB2_CA_CERTS
                      - NIX_SSL_CERT_FILE
                      - PIP_CERT
                      - JDK_JAVA_OPTIONS
                      - JAVA_TOOL_OPTIONS
                      - PGSSLROOTCERT
                      type: string
                    type: array
                type: object
            type: object
          status:
            properties:
              bundleBytes:
                description: The bundle's size as PEM.
                format: int64
                type: integer
              bundleDigest:
                description: >-
                  Changes exactly when the set of trusted or of distrusted certificates does.
                  Absent until there has been a good bundle.
                type: string
              certificates:
                description: How many certificates the bundle holds.
                format: int64
                type: integer
              conditions:
                description: |-
                  `Ready` is true when every required source is usable and the bundle is in every namespace in scope and every target.
                  `PodsCounted` is present, and false, while the counts of pods are those of an earlier bundle or spec.
                  `RolloutHalted` is true while restarts have failed in `rollout.haltAfter` namespaces.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configMap:
                description: The name of the ConfigMap that holds the bundle in each namespace.
                type: string
              currentPods:
                description: How many pods have the current bundle and settings, for all of their clients.
                format: int64
                type: integer
              distrusted:
                description: How many certificates the policy distrusts.
                format: int64
                type: integer
              earliestExpiry:
                description: When the first of them expires.
                type: string
              leftoverPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              leftoverPods:
                description: How many pods still carry the bundle, though the policy no longer covers them.
                format: int64
                type: integer
              missedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              missedPods:
                description: How many pods the policy matches but did not reach.
                format: int64
                type: integer
              namespaces:
                description: How many namespaces hold the current bundle.
                format: int64
                type: integer
              notRestarted:
                description: The first hundred of them, and why.
                items:
                  type: string
                type: array
              notRestartedWorkloads:
                description: "How many workloads `onChange: Rollout` cannot bring up to date."
                format: int64
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partialPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              partialPods:
                description: >-
                  How many have them too, but keep some clients from them with a mount or
                  variable of their own.
                format: int64
                type: integer
              refreshedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              refreshedPods:
                description: >-
                  How many `Projected` pods started with an earlier bundle. Their files follow; a
                  running program may not.
                format: int64
                type: integer
              restarts:
                description: Restarts that are under way, have failed, or have left outdated pods.
                items:
                  properties:
                    annotation:
                      description: >-
                        The value of `rootgraft.dev/revision` on its template, unless that is
                        `revision`.
                      type: string
                    available:
                      description: How many of its pods were available before.
                      format: int64
                      type: integer
                    failed:
                      description: It missed the deadline or crashed, and the workload has not recovered since.
                      type: boolean
                    injected:
                      description: Whether its pods had been injected before.
                      type: boolean
                    recovered:
                      description: Since when it has been as available as before, until that has lasted.
                      type: string
                    repeats:
                      description: How often it was restarted for this revision before.
                      format: int64
                      type: integer
                    revision:
                      description: A digest of the bundles and settings that its pods should have.
                      type: string
                    state:
                      description: "`Starting` and `UnderWay` hold a place. `Refused`: the API server did not take the change to the workload."
                      enum:
                      - Starting
                      - Refused
                      - UnderWay
                      - Ended
                      type: string
                    time:
                      description: When it began.
                      type: string
                    workload:
                      description: "`namespace/Kind/name`."
                      type: string
                  required:
                  - revision
                  - time
                  - workload
                  type: object
                type: array
              roots:
                description: The ten certificates that expire first.
                items:
                  properties:
                    fingerprint:
                      description: SHA-256.
                      type: string
                    notAfter:
                      type: string
                    subject:
                      type: string
                  required:
                  - fingerprint
                  - notAfter
                  - subject
                  type: object
                type: array
              stalePodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              stalePods:
                description: How many pods have an outdated bundle or outdated settings.
                format: int64
                type: integer
              targetProblems:
                description: The first ten of those that cannot be written, and why.
                items:
                  type: string
                type: array
              targets:
                description: How many objects of its `targets` hold it.
                format: int64
                type: integer
              targetsOutOfStep:
                description: How many do not.
                format: int64
                type: integer
              waiting:
                description: What they wait for, in the first ten namespaces.
                items:
                  type: string
                type: array
              waitingWorkloads:
                description: How many workloads wait for a restart.
                format: int64
                type: integer
              warnings:
                description: What was left out of the bundle or looks wrong in it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: TrustPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Certificates
      type: integer
      jsonPath: .status.certificates
    - name: Expires
      type: string
      jsonPath: .status.earliestExpiry
    - name: Namespaces
      type: integer
      jsonPath: .status.namespaces
    - name: Stale
      type: integer
      jsonPath: .status.stalePods
    - name: Missed
      type: integer
      jsonPath: .status.missedPods
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Refreshed
      type: integer
      jsonPath: .status.refreshedPods
    - name: Current
      type: integer
      jsonPath: .status.currentPods
    - name: Halted
      type: string
      jsonPath: .status.conditions[?(@.type=="RolloutHalted")].status
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Makes the pods of its own namespace trust a set of CAs.
        properties:
          spec:
            description: Which CAs the pods of one namespace trust.
            properties:
              clusterTrustBundles:
                description: ClusterTrustBundles, by name or by signer.
                items:
                  properties:
                    labelSelector:
                      description: "Absent or empty: all of the signer's bundles."
                      properties:
                        matchExpressions:
                          description: Requirements that must all hold.
                          items:
                            properties:
                              key:
                                type: string
                              operator:
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: Labels that must all be present with these values.
                          type: object
                      type: object
                    name:
                      description: One ClusterTrustBundle.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                    path:
                      description: Kept, and has no effect.
                      type: string
                    signerName:
                      description: Every ClusterTrustBundle of this signer that matches `labelSelector`.
                      type: string
                  type: object
                type: array
              configMaps:
                description: ConfigMaps that hold certificates.
                items:
                  properties:
                    items:
                      description: "The keys to read. Default: all."
                      items:
                        properties:
                          key:
                            description: The key to read.
                            type: string
                          mode:
                            description: Kept, and has no effect.
                            format: int32
                            type: integer
                          path:
                            description: Kept, and has no effect.
                            type: string
                        required:
                        - key
                        type: object
                      type: array
                    name:
                      description: The object's name.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                  type: object
                type: array
              conversionData:
                description: >-
                  Written by the conversion webhook when an annotation has no room for what v1
                  alone can say.
                type: string
              dropImageCertificates:
                description: If true, a pod's stores hold the sources alone.
                type: boolean
              secrets:
                description: Secrets that hold certificates.
                items:
                  properties:
                    items:
                      description: "The keys to read. Default: all."
                      items:
                        properties:
                          key:
                            description: The key to read.
                            type: string
                          mode:
                            description: Kept, and has no effect.
                            format: int32
                            type: integer
                          path:
                            description: Kept, and has no effect.
                            type: string
                        required:
                        - key
                        type: object
                      type: array
                    name:
                      description: The object's name.
                      type: string
                    optional:
                      description: If true, the source may be missing.
                      type: boolean
                  type: object
                type: array
            type: object
          status:
            properties:
              bundleBytes:
                description: The bundle's size as PEM.
                format: int64
                type: integer
              bundleDigest:
                description: >-
                  Changes exactly when the set of trusted or of distrusted certificates does.
                  Absent until there has been a good bundle.
                type: string
              certificates:
                description: How many certificates the bundle holds.
                format: int64
                type: integer
              conditions:
                description: |-
                  `Ready` is true when every required source is usable and the bundle is in every namespace in scope and every target.
                  `PodsCounted` is present, and false, while the counts of pods are those of an earlier bundle or spec.
                  `RolloutHalted` is true while restarts have failed in `rollout.haltAfter` namespaces.
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configMap:
                description: The name of the ConfigMap that holds the bundle in each namespace.
                type: string
              currentPods:
                description: How many pods have the current bundle and settings, for all of their clients.
                format: int64
                type: integer
              distrusted:
                description: How many certificates the policy distrusts.
                format: int64
                type: integer
              earliestExpiry:
                description: When the first of them expires.
                type: string
              leftoverPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              leftoverPods:
                description: How many pods still carry the bundle, though the policy no longer covers them.
                format: int64
                type: integer
              missedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              missedPods:
                description: How many pods the policy matches but did not reach.
                format: int64
                type: integer
              namespaces:
                description: How many namespaces hold the current bundle.
                format: int64
                type: integer
              notRestarted:
                description: The first hundred of them, and why.
                items:
                  type: string
                type: array
              notRestartedWorkloads:
                description: "How many workloads `onChange: Rollout` cannot bring up to date."
                format: int64
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              partialPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              partialPods:
                description: >-
                  How many have them too, but keep some clients from them with a mount or
                  variable of their own.
                format: int64
                type: integer
              refreshedPodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              refreshedPods:
                description: >-
                  How many `Projected` pods started with an earlier bundle. Their files follow; a
                  running program may not.
                format: int64
                type: integer
              restarts:
                description: Restarts that are under way, have failed, or have left outdated pods.
                items:
                  properties:
                    annotation:
                      description: >-
                        The value of `rootgraft.dev/revision` on its template, unless that is
                        `revision`.
                      type: string
                    available:
                      description: How many of its pods were available before.
                      format: int64
                      type: integer
                    failed:
                      description: It missed the deadline or crashed, and the workload has not recovered since.
                      type: boolean
                    injected:
                      description: Whether its pods had been injected before.
                      type: boolean
                    recovered:
                      description: Since when it has been as available as before, until that has lasted.
                      type: string
                    repeats:
                      description: How often it was restarted for this revision before.
                      format: int64
                      type: integer
                    revision:
                      description: A digest of the bundles and settings that its pods should have.
                      type: string
                    state:
                      description: "`Starting` and `UnderWay` hold a place. `Refused`: the API server did not take the change to the workload."
                      enum:
                      - Starting
                      - Refused
                      - UnderWay
                      - Ended
                      type: string
                    time:
                      description: When it began.
                      type: string
                    workload:
                      description: "`namespace/Kind/name`."
                      type: string
                  required:
                  - revision
                  - time
                  - workload
                  type: object
                type: array
              roots:
                description: The ten certificates that expire first.
                items:
                  properties:
                    fingerprint:
                      description: SHA-256.
                      type: string
                    notAfter:
                      type: string
                    subject:
                      type: string
                  required:
                  - fingerprint
                  - notAfter
                  - subject
                  type: object
                type: array
              stalePodNames:
                description: The first ten of them.
                items:
                  type: string
                type: array
              stalePods:
                description: How many pods have an outdated bundle or outdated settings.
                format: int64
                type: integer
              targetProblems:
                description: The first ten of those that cannot be written, and why.
                items:
                  type: string
                type: array
              targets:
                description: How many objects of its `targets` hold it.
                format: int64
                type: integer
              targetsOutOfStep:
                description: How many do not.
                format: int64
                type: integer
              waiting:
                description: What they wait for, in the first ten namespaces.
                items:
                  type: string
                type: array
              waitingWorkloads:
                description: How many workloads wait for a restart.
                format: int64
                type: integer
              warnings:
                description: What was left out of the bundle or looks wrong in it.
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        title: TrustPolicy
        type: object
    served: true
    storage: false
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].reason
    - name: Certificates
      type: integer
      jsonPath: .status.certificates
    - name: Expires
      type: string
      jsonPath: .status.earliestExpiry
    - name: Namespaces
      type: integer
      jsonPath: .status.namespaces
    - name: Stale
      type: integer
      jsonPath: .status.stalePods
    - name: Missed
      type: integer
      jsonPath: .status.missedPods
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Refreshed
      type: integer
      jsonPath: .status.refreshedPods
    - name: Current
      type: integer
      jsonPath: .status.currentPods
    - name: Halted
      type: string
      jsonPath: .status.conditions[?(@.type=="RolloutHalted")].status
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions:
      - v1
      clientConfig:
        service:
          name: rootgraft
          namespace: rootgraft-system
          path: /convert
          port: 443
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  labels:
    app.kubernetes.io/name: rootgraft
  name: namespacelabelpolicies.rootgraft.dev
spec:
  group: rootgraft.dev
  names:
    categories:
    - rootgraft
    kind: NamespaceLabelPolicy
    plural: namespacelabelpolicies
    shortNames:
    - nlp
    singular: namespacelabelpolicy
  scope: Cluster
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        description: Adds labels to namespaces and defends them.
        properties:
          spec:
            description: >-
              Which labels and annotations namespaces must carry, and which they may not
              touch.
            properties:
              action:
                description: "`Audit` warns and reports, and changes nothing. Default: `Enforce`."
                enum:
                - Enforce
                - Audit
                type: string
              annotations:
                description: The annotations that they must carry.
                items:
                  properties:
                    alsoAllow:
                      description: >-
                        Other values that are accepted, with `*` and `?` as wildcards. With neither
                        this nor `value`, any is.
                      items:
                        type: string
                      type: array
                    key:
                      description: The key.
                      type: string
                    value:
                      description: >-
                        The value that it gets when it is missing. Without one, a new namespace must
                        bring its own.
                      type: string
                  required:
                  - key
                  type: object
                type: array
              exempt:
                description: Whose writes are not judged.
                properties:
                  groups:
                    description: Group names.
                    items:
                      type: string
                    type: array
                  users:
                    description: User names, such as `system:serviceaccount:argocd:application-controller`.
                    items:
                      type: string
                    type: array
                type: object
              existing:
                description: "What is done to existing namespaces. Default: `AddMissing`."
                enum:
                - AddMissing
                - Overwrite
                - Report
                type: string
              forbiddenAnnotations:
                description: Annotation keys, like `forbiddenLabels`.
                items:
                  type: string
                type: array
              forbiddenLabels:
                description: >-
                  Label keys, with `*` and `?` as wildcards, that only exempt users may add,
                  change or remove.
                items:
                  type: string
                type: array
              labels:
                description: The labels that they must carry.
                items:
                  properties:
                    alsoAllow:
                      description: >-
                        Other values that are accepted, with `*` and `?` as wildcards. With neither
                        this nor `value`, any is.
                      items:
                        type: string
                      type: array
                    key:
                      description: The key.
                      type: string
                    value:
                      description: >-
                        The value that it gets when it is missing. Without one, a new namespace must
                        bring its own.
                      type: string
                  required:
                  - key
                  type: object
                type: array
              match:
                description: "The namespaces in scope. All that are given must hold. Absent: every namespace."
                properties:
                  excludeNames:
                    description: Names to leave out, with the same wildcards.
                    items:
                      type: string
                    type: array
                  names:
                    description: "Names, with `*` and `?` as wildcards. Absent or empty: any name."
                    items:
                      type: string
                    type: array
                  selector:
                    description: >-
                      Labels that a namespace must have. Only exempt users may change them so that it
                      no longer matches.
                    properties:
                      matchExpressions:
                        description: Requirements that must all hold.
                        items:
                          properties:
                            key:
                              type: string
                            operator:
                              enum:
                              - In
                              - NotIn
                              - Exists
                              - DoesNotExist
                              type: string
                            values:
                              items:
                                type: string
                              type: array
                          required:
                          - key
                          - operator
                          type: object
                        type: array
                      matchLabels:
                        additionalProperties:
                          type: string
                        description: Labels that must all be present with these values.
                        type: object
                    type: object
                type: object
            type: object
          status:
            properties:
              breakingPodSecurity:
                description: >-
                  How many have pods that break the Pod Security level which the policy sets, or
                  would set.
                format: int64
                type: integer
              compliant:
                description: How many of them carry every label and annotation with an accepted value.
                format: int64
                type: integer
              conditions:
                description: "`Ready` is true once every label that the policy may write is written. `Conflict` is true while another policy demands something else of a namespace."
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    observedGeneration:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    status:
                      type: string
                    type:
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              matched:
                description: How many namespaces are in scope.
                format: int64
                type: integer
              observedGeneration:
                description: The generation that this status describes.
                format: int64
                type: integer
              podSecurityWarnings:
                description: The API server's warnings about the first ten of those.
                items:
                  properties:
                    message:
                      type: string
                    namespace:
                      type: string
                  required:
                  - message
                  - namespace
                  type: object
                type: array
              violating:
                description: How many do not.
                format: int64
                type: integer
              violations:
                description: The first ten of those.
                items:
                  properties:
                    message:
                      type: string
                    namespace:
                      type: string
                  required:
                  - message
                  - namespace
                  type: object
                type: array
            type: object
        required:
        - spec
        title: NamespaceLabelPolicy
        type: object
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=="Ready")].status
    - name: Conflict
      type: string
      jsonPath: .status.conditions[?(@.type=="Conflict")].status
    - name: Matched
      type: integer
      jsonPath: .status.matched
    - name: Compliant
      type: integer
      jsonPath: .status.compliant
    - name: Violating
      type: integer
      jsonPath: .status.violating
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
