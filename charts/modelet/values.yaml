# One image holds the operator, the agent and the server. `make image` builds it.
image:
  repository: localhost/modelet
  tag: dev
  pullPolicy: IfNotPresent
  # Other nodes get no pod. `make image` builds only for its own machine's, such as [amd64].
  architectures: [amd64, arm64]

# Set either field to hold the model servers at another image than the operator's.
serverImage:
  repository: ""
  tag: ""

# Such as [{name: registry-login}]. Each must exist in the release's namespace, and in every
# namespace that has a ModelServer in mode DaemonSet or with `replicas` set.
imagePullSecrets: []

operator:
  # One leads and the others stand by, on other nodes where there are any.
  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  # The pods of the upgrade and uninstall checks take these too, but of the affinity only nodeAffinity.
  priorityClassName: ""
  podLabels: {}
  podAnnotations: {}
  affinity: {}

staticPods:
  # Where ModelServers may use mode StaticPod. While it is empty, no agent is installed. These
  # namespaces must exist and, like the release's own, have the Pod Security level `privileged`.
  namespaces: []
  # The Secrets in those namespaces that agents may read and put on their nodes' disks.
  secretNames: []
  # What a ModelServer's `pod` may give a static pod. Whoever may use a key may give it any value, so list
  # none that a runtime, a network plugin or the kubelet acts on.
  labelKeys: []
  annotationKeys: []
  priorityClassNames: []
  # The folder that the kubelet watches. k3s has /var/lib/rancher/k3s/agent/pod-manifests, and RKE2
  # /var/lib/rancher/rke2/agent/pod-manifests.
  manifestDir: /etc/kubernetes/manifests
  # Holds each replica's config, credentials and cache. Its last part must be `modelet`.
  stateDir: /var/lib/modelet
  # The host ports that ModelServers may ask for.
  ports: {min: 1024, max: 29999}
  # The most that each replica's cache may hold.
  cacheLimit: 10Gi
  # How long a changed pod may stay silent before the last good one is restored.
  startTimeout: 60s
  agent:
    resources:
      requests: {cpu: 10m, memory: 24Mi}
      limits: {memory: 128Mi}
    # Static pods run only on the nodes that have an agent.
    nodeSelector: {}
    priorityClassName: system-node-critical
    podLabels: {}
    podAnnotations: {}
    affinity: {}

monitoring:
  # For the Prometheus Operator: scrape the operator and every server.
  podMonitor: false
  # For the Prometheus Operator: the rules in files/alerts.yaml.
  alerts: false
  # A ConfigMap with files/dashboard.json, labelled for Grafana's sidecar.
  dashboard: false
  # Labels by which Prometheus selects these objects, such as {release: kube-prometheus-stack}.
  labels: {}
