{{- define "modelet.agentRules" }}
# Cluster-wide, so that a list still succeeds, and is empty, once a namespace has been deleted.
- {apiGroups: [modelet.dev], resources: [modelreplicas], verbs: [list, watch]}
# An admission policy confines this to status.agent of its own node's replicas.
- {apiGroups: [modelet.dev], resources: [modelreplicas/status], verbs: [patch]}
# OpenShift admits the agent's pod only with this. Elsewhere it means nothing.
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
{{- end }}

{{- define "modelet.secretRules" }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson .secretNames }}, verbs: [list, watch]}
{{- end }}

{{- with $static := .Values.staticPods }}
{{- if .namespaces }}
{{- $grant := dict "root" $ "account" "modelet-agent" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: modelet-agent
  namespace: {{ quote $.Release.Namespace }}
{{ include "modelet.grant" (merge (dict "rules" (include "modelet.agentRules" .)) $grant) }}
{{- /* A rule with no resourceNames would cover every Secret. */}}
{{- if .secretNames }}
{{- range .namespaces }}
{{ include "modelet.grant" (merge (dict "rules" (include "modelet.secretRules" $static) "namespace" .) $grant) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
