# Two to six replicas, by CPU and by the requests that wait. Only replicas in traffic are counted.
#
# CPU needs metrics-server. The queue needs Prometheus, and this rule in prometheus-adapter:
#
#   - seriesQuery: modelet_queue_depth{namespace!="",pod!=""}
#     resources:
#       overrides: {namespace: {resource: namespace}, pod: {resource: pod}}
#     metricsQuery: sum by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))
apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  name: defects
spec:
  models:
    - {name: defects, uri: "oci://registry.example.com/defects:v3"}
  # An HPA needs this field. Without it every node serves, and the HPA reports FailedGetScale.
  replicas: 2
  resources:
    requests: {cpu: 500m}
    limits: {cpu: "1", memory: 512Mi}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: defects
spec:
  scaleTargetRef: {apiVersion: modelet.dev/v1alpha1, kind: ModelServer, name: defects}
  minReplicas: 2
  # A node has at most one replica, so more than the selected nodes gain nothing.
  maxReplicas: 6
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
    - type: Pods
      pods:
        metric: {name: modelet_queue_depth}
        target: {type: AverageValue, averageValue: "4"}
