# On Cilium, apply this beside examples/network-policies.yaml. Cilium's ipBlock selects neither nodes nor
# an API server that runs on one.
apiVersion: cilium.io/v2
kind: CiliumNetworkPolicy
metadata: {name: modelet-operator, namespace: modelet-system}
spec:
  endpointSelector:
    matchLabels: {app.kubernetes.io/name: modelet}
  egress:
    - toEntities: [kube-apiserver]
    # Probes of static pods, and of the kubelet's port.
    - toEntities: [host, remote-node]
      toPorts:
        - ports: [{port: "1024", endPort: 29999, protocol: TCP}]
