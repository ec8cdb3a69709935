apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "rootgraft.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      app.kubernetes.io/name: rootgraft
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "rootgraft") .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # Not in `env` itself, because kustomize's `images:` can reach an annotation.
        rootgraft.dev/init-image: {{ include "rootgraft.image" . | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: rootgraft
      priorityClassName: {{ .Values.priorityClassName | default "rootgraft" | quote }}
      terminationGracePeriodSeconds: 60
      {{- include "rootgraft.pod" . | nindent 6 }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: rootgraft
        {{- end }}
        {{- end }}
      containers:
        - name: rootgraft
          {{- include "rootgraft.container" . | nindent 10 }}
          args: [serve]
          env:
            - name: ROOTGRAFT_NAMESPACE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: metadata.namespace}
            - name: ROOTGRAFT_INIT_IMAGE
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: "metadata.annotations['rootgraft.dev/init-image']"}
            - name: ROOTGRAFT_INIT_PULL_POLICY
              value: {{ .Values.image.pullPolicy }}
            {{- with .Values.image.injectedPullSecret }}
            - name: ROOTGRAFT_INIT_PULL_SECRET
              value: {{ quote . }}
            {{- end }}
            - name: ROOTGRAFT_EXCLUDED_NAMESPACES
              value: {{ .Values.excludedNamespaces | default (list .Release.Namespace) | join "," | quote }}
            {{- with .Values.skipContainers }}
            - name: ROOTGRAFT_SKIP_CONTAINERS
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.leaveAlone }}
            - name: ROOTGRAFT_LEAVE_ALONE
              value: {{ join "," . | quote }}
            {{- end }}
            {{- with .Values.podFeatures }}
            - name: ROOTGRAFT_POD_FEATURES
              value: {{ . }}
            {{- end }}
            {{- if hasKey .Values "fixedMounts" }}
            - name: ROOTGRAFT_FIXED_MOUNTS
              value: {{ join "," .Values.fixedMounts | quote }}
            {{- end }}
            - name: ROOTGRAFT_SECRET_ACCESS
              value: {{ .Values.secretAccess }}
            - name: ROOTGRAFT_ROLLOUTS
              value: {{ quote .Values.rollouts }}
            - name: ROOTGRAFT_TARGETS
              value: {{ join "," .Values.targets | quote }}
            - name: ROOTGRAFT_CERTIFICATES
              value: {{ eq .Values.certificates.mode "self-issued" | ternary "self-issued" "external" }}
            - name: ROOTGRAFT_LOG_FORMAT
              value: {{ .Values.log.format }}
            - name: ROOTGRAFT_LOG_LEVEL
              value: {{ .Values.log.level }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: 9443}
            - {name: admin, containerPort: 8080}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 3
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
---
apiVersion: v1
kind: Service
metadata:
  {{- include "rootgraft.metadata" . | nindent 2 }}
spec:
  selector:
    app.kubernetes.io/name: rootgraft
  ports:
    - {name: webhook, port: 443, targetPort: webhook}
    - {name: admin, port: 8080, targetPort: admin}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "rootgraft.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: rootgraft
{{- if not .Values.priorityClassName }}
---
# Some providers keep system-cluster-critical for kube-system, so this is the highest priority below it.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  {{- include "rootgraft.clusterMetadata" . | nindent 2 }}
value: 1000000000
description: For rootgraft's server, which other pods need in order to be admitted.
{{- end }}
