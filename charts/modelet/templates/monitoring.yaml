{{- with .Values.monitoring }}
{{- if .podMonitor }}
# By pod, since a replica that is out of traffic is in no Service.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: modelet-servers
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions:
      - {key: modelet.dev/server, operator: Exists}
  podMetricsEndpoints:
    - port: status
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_label_modelet_dev_server], targetLabel: server}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: modelet-operator
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  selector:
    matchLabels: {{- include "modelet.labels" "operator" | nindent 6 }}
  podMetricsEndpoints:
    - port: status
{{- end }}
{{- end }}
