{{- /* Holds the first policy back until its webhook answers. The permission lasts only as long as the Job. */}}
{{- define "rootgraft.waitMetadata" -}}
name: rootgraft-wait
annotations:
  helm.sh/hook: post-install,post-upgrade,post-rollback
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if .Values.policy.spec }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "rootgraft.waitMetadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "rootgraft.waitMetadata" . | nindent 2 }}
rules:
  # A dry run needs the same permission as the real thing.
  - apiGroups: [rootgraft.dev]
    resources: [clustertrustpolicies]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "rootgraft.waitMetadata" . | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rootgraft-wait}
subjects:
  - {kind: ServiceAccount, name: rootgraft-wait, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "rootgraft.waitMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 1
  template:
    metadata:
      labels:
        {{- merge (dict "app.kubernetes.io/name" "rootgraft-wait") .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: rootgraft-wait
      restartPolicy: Never
      {{- include "rootgraft.pod" . | nindent 6 }}
      containers:
        - name: wait
          {{- include "rootgraft.container" . | nindent 10 }}
          args: [wait]
{{- end }}
