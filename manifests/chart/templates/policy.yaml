{{- /*
The policy is a hook, because its kind and its webhook do not exist until the release does. Helm 4 applies a
hook in place. Helm 3 can only delete and create one, so there it is left alone unless its values changed.
*/}}
{{- with .Values.policy.spec }}
{{- $digest := toJson . | sha256sum }}
{{- $replaced := dict }}
{{- if and (semverCompare "<4.0.0-0" $.Capabilities.HelmVersion.Version) ($.Capabilities.APIVersions.Has "rootgraft.dev/v1") }}
{{- $replaced = lookup "rootgraft.dev/v1" "ClusterTrustPolicy" "" $.Values.policy.name }}
{{- end }}
{{- if ne $digest (dig "metadata" "annotations" "rootgraft.dev/chart-values" "" $replaced) }}
apiVersion: rootgraft.dev/v1
kind: ClusterTrustPolicy
metadata:
  name: {{ quote $.Values.policy.name }}
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-weight: "2"
    # Any value keeps Helm from its default, which is to delete the object first.
    helm.sh/hook-delete-policy: {{ empty $replaced | ternary "never" "before-hook-creation" }}
    rootgraft.dev/chart-values: {{ quote $digest }}
spec:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
