apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  annotations:
    modelet.dev/reload: '1'
  creationTimestamp: '2027-01-01T02:19:25Z'
  generation: 2
  name: daemon
  namespace: edge-0
  resourceVersion: '693'
  uid: f2a5fa79-bf08-4e0d-a284-32950ceca370
spec:
  access:
    tokenSecretName: token
  mode: DaemonSet
  models:
  - check:
      tolerance: 0.001
      uri: http://10.77.0.1:34449/check.npz
    engine: tract
    name: m
    uri: http://10.77.0.1:34449/v1.onnx
  - credentialsSecretName: login
    name: second
    uri: http://10.77.0.1:34449/v1.onnx
  nodeProblems:
    conditions:
    - status: 'True'
      type: GpuMissing
    recoverAfter: 1h
  nodeSelector:
    kubernetes.io/os: linux
  replicas: 2
  resources:
    requests:
      memory: 9Ti
  tolerations:
  - key: dedicated
    operator: Exists
status:
  conditions:
  - lastTransitionTime: '2027-01-01T02:19:28Z'
    message: 2 of 2 replicas serve revision 152c242b65
    observedGeneration: 2
    reason: Serving
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-01T02:19:35Z'
    message: 'the new pod failed, so the last good one stays: node n1: 9437184Mi of memory is requested and 23466Mi is free; lower resources.requests or free the node'
    observedGeneration: 2
    reason: NoRoom
    status: 'False'
    type: UpToDate
  - lastTransitionTime: '2027-01-01T02:19:31Z'
    message: ''
    observedGeneration: 2
    reason: AsWanted
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-01T02:19:35Z'
    message: 'the new pod failed, so the last good one stays: node n1: 9437184Mi of memory is requested and 23466Mi is free; lower resources.requests or free the node'
    observedGeneration: 2
    reason: NoRoom
    status: 'True'
    type: Stalled
  - lastTransitionTime: '2027-01-01T02:19:31Z'
    message: ''
    observedGeneration: 2
    reason: AsWanted
    status: 'False'
    type: Degraded
  message: 'the new pod failed, so the last good one stays: node n1: 9437184Mi of memory is requested and 23466Mi is free; lower resources.requests or free the node'
  observedGeneration: 2
  readyReplicas: 2
  replicas: 2
  rollout:
    podStall:
      attempt: 54765d8cff
      cause:
        message: 'node n1: 9437184Mi of memory is requested and 23466Mi is free; lower resources.requests or free the node'
        reason: NoRoom
      since: '2027-01-01T02:19:35.266788Z'
    podTarget:
      hash: c376c0dcd8
      since: '2027-01-01T02:19:25.313768Z'
    settled:
      fingerprint: 42b67d1054
      pins:
      - checkSha256: e9720a7ff52e5d56e1c7d25024826a053e3ff6c49e291a7f20e1163ee80b53fb
        name: m
        sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      - name: second
        sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      revision: 152c242b65
    settledPod:
      credentialSecrets:
      - login
      image: localhost/modelet:released
      imagePullPolicy: IfNotPresent
      imagePullSecrets:
      - pull-secret
      mode: DaemonSet
      resources:
        limits:
          cpu: 250m
          memory: 512Mi
      tokenSecret: token
      tolerations:
      - key: dedicated
        operator: Exists
  selector: modelet.dev/server=daemon
  servingRevision: 152c242b65
  updatedReplicas: 0
  wantedReplicas: 2
  wantedRevision: 152c242b65
---
apiVersion: modelet.dev/v1alpha1
kind: ModelReplica
metadata:
  creationTimestamp: '2027-01-01T02:19:25Z'
  generation: 2
  labels:
    app.kubernetes.io/managed-by: modelet
    modelet.dev/server: daemon
  name: daemon.n1
  namespace: edge-0
  ownerReferences:
  - apiVersion: modelet.dev/v1alpha1
    controller: true
    kind: ModelServer
    name: daemon
    uid: f2a5fa79-bf08-4e0d-a284-32950ceca370
  resourceVersion: '655'
  uid: 048f7af9-d063-4ca1-ac36-d286f78d8587
spec:
  config:
    models:
    - check:
        sha256: e9720a7ff52e5d56e1c7d25024826a053e3ff6c49e291a7f20e1163ee80b53fb
        tolerance: 0.001
        uri: http://10.77.0.1:34449/check.npz
      engine: tract
      name: m
      sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      uri: http://10.77.0.1:34449/v1.onnx
    - credentials: login
      name: second
      sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      uri: http://10.77.0.1:34449/v1.onnx
    revision: 152c242b65
  daemonPod: true
  node: n1
  placed: true
  server: daemon
  traffic: true
status:
  agent:
    image: localhost/modelet:released
  engine: onnxruntime,tract
  reached: true
  revision: 152c242b65
  state: Serving
---
apiVersion: modelet.dev/v1alpha1
kind: ModelReplica
metadata:
  creationTimestamp: '2027-01-01T02:19:25Z'
  generation: 3
  labels:
    app.kubernetes.io/managed-by: modelet
    modelet.dev/server: daemon
  name: daemon.n2
  namespace: edge-0
  ownerReferences:
  - apiVersion: modelet.dev/v1alpha1
    controller: true
    kind: ModelServer
    name: daemon
    uid: f2a5fa79-bf08-4e0d-a284-32950ceca370
  resourceVersion: '605'
  uid: 53de3c10-6434-4f97-891e-57cd8dbb4aa9
spec:
  config:
    models:
    - check:
        sha256: e9720a7ff52e5d56e1c7d25024826a053e3ff6c49e291a7f20e1163ee80b53fb
        tolerance: 0.001
        uri: http://10.77.0.1:34449/check.npz
      engine: tract
      name: m
      sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      uri: http://10.77.0.1:34449/v1.onnx
    - credentials: login
      name: second
      sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      uri: http://10.77.0.1:34449/v1.onnx
    revision: 152c242b65
  daemonPod: true
  node: n2
  placed: true
  server: daemon
  traffic: true
status:
  agent:
    image: localhost/modelet:released
  engine: onnxruntime,tract
  reached: true
  revision: 152c242b65
  state: Serving
