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
{{- if .alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: modelet
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ toJson .labels }}
spec:
  {{- $.Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if .dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: modelet-dashboard
  namespace: {{ quote $.Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") .labels | toJson }}
data:
  modelet.json: {{ $.Files.Get "files/dashboard.json" | quote }}
{{- end }}
{{- end }}
