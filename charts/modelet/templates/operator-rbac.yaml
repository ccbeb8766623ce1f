{{- define "modelet.operatorRules" }}
- {apiGroups: [modelet.dev], resources: [modelservers], verbs: [list, watch]}
- {apiGroups: [modelet.dev], resources: [modelreplicas], verbs: [list, watch, create, patch, delete]}
- {apiGroups: [modelet.dev], resources: [modelservers/status, modelreplicas/status], verbs: [patch]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [configmaps, services], verbs: [get, list, watch, create, patch]}
# Admission policies confine these patches to modelet's own labels and annotations.
- {apiGroups: [""], resources: [nodes, pods], verbs: [list, watch, patch]}
# An admission policy confines these to guard pods and dry runs.
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- end }}

{{- define "modelet.leaseRules" }}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [modelet-operator], verbs: [get, update]}
{{- end }}

{{- define "modelet.dryRunRules" }}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
# OpenShift asks this of whoever creates or labels a pod with host folders, such as a mirror.
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
{{- end }}

{{- $grant := dict "root" . "account" "modelet-operator" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: modelet-operator
  namespace: {{ quote .Release.Namespace }}
{{ include "modelet.grant" (merge (dict "rules" (include "modelet.operatorRules" .)) $grant) }}
{{ include "modelet.grant" (merge (dict "rules" (include "modelet.leaseRules" .) "name" "modelet-lease" "namespace" .Release.Namespace) $grant) }}
{{- range .Values.staticPods.namespaces }}
{{ include "modelet.grant" (merge (dict "rules" (include "modelet.dryRunRules" .) "namespace" .) $grant) }}
{{- end }}
