# What modelet needs in a cluster that denies all traffic by default, with ModelServers in the namespace
# `factory` and Prometheus in `monitoring`. Replace the address ranges with your own.
# Static pods and agents use the host network, where NetworkPolicies do not apply.
# Cilium needs ../cilium-network-policy.yaml as well.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: modelet-servers, namespace: factory}
spec:
  podSelector:
    matchExpressions: [{key: modelet.dev/server, operator: Exists}]
  policyTypes: [Ingress, Egress]
  ingress:
    # Clients, which need an egress rule of their own.
    - from: [{podSelector: {}}]
      ports: [{port: 8080}]
    # The operator's probes, Prometheus, and replicas that fetch a model from this one.
    - from:
        - namespaceSelector:
            matchExpressions:
              - {key: kubernetes.io/metadata.name, operator: In, values: [modelet-system, monitoring]}
        - podSelector:
            matchExpressions: [{key: modelet.dev/server, operator: Exists}]
      ports: [{port: 9090}]
  egress:
    # Other replicas.
    - to:
        - podSelector:
            matchExpressions: [{key: modelet.dev/server, operator: Exists}]
      ports: [{port: 9090}]
    # DNS.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # The model stores.
    - to: [{ipBlock: {cidr: 203.0.113.0/24}}]
      ports: [{port: 443}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: modelet-operator, namespace: modelet-system}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: modelet}
  policyTypes: [Ingress, Egress]
  ingress:
    # Prometheus.
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: 9090}]
  egress:
    # The API server, as `kubectl get endpointslices kubernetes` shows it.
    - to: [{ipBlock: {cidr: 192.0.2.10/32}}]
      ports: [{port: 6443}]
    # Probes of DaemonSet pods.
    - to:
        - namespaceSelector: {}
          podSelector:
            matchExpressions: [{key: modelet.dev/server, operator: Exists}]
      ports: [{port: 9090}]
    # The nodes: probes of static pods, and of the kubelet's port (10250), which tells a dead node from a
    # dead pod. Without static pods, that port alone will do.
    - to: [{ipBlock: {cidr: 198.51.100.0/24}}]
      ports: [{port: 1024, endPort: 29999}]
