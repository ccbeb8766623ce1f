{{- $used := list .Values.operator.priorityClassName }}
{{- if .Values.staticPods.namespaces }}
{{- $used = append $used .Values.staticPods.agent.priorityClassName }}
{{- end }}
{{- $critical := list "system-cluster-critical" "system-node-critical" }}
{{- if or (has (first $critical) $used) (has (last $critical) $used) -}}
# GKE admits pods of these classes only where a quota covers them. It is not meant to limit anything.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: modelet-critical-pods
  namespace: {{ quote .Release.Namespace }}
spec:
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $critical }}}
{{- end }}
