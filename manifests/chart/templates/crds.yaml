{{- /* Templates, because the conversion Service is in the release's namespace. */}}
{{- range regexSplit "(?m)^---$" (.Files.Get "files/crds.yaml") -1 }}
{{- $crd := fromYaml . }}
{{- if $crd.Error }}{{ fail $crd.Error }}{{ end }}
{{- if $crd.spec }}
{{- with dig "conversion" "webhook" "clientConfig" "service" nil $crd.spec }}
{{- $_ := set . "namespace" $.Release.Namespace }}
{{- end }}
---
{{- /* Deleting a CRD would delete every policy. */}}
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
