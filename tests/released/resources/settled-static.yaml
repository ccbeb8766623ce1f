apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  annotations: {}
  creationTimestamp: '2027-01-01T02:19:25Z'
  generation: 1
  name: static
  namespace: edge-0
  resourceVersion: '638'
  uid: ef398983-a3db-48f7-81ca-5286a8efbced
spec:
  access:
    tokenSecretName: token
  hostPort: 20000
  mode: StaticPod
  models:
  - check:
      tolerance: 0.001
      uri: http://10.77.0.1:34449/check.npz
    engine: tract
    name: m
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
    limits:
      cpu: 250m
      memory: 512Mi
  tolerations:
  - key: dedicated
    operator: Exists
status:
  conditions:
  - lastTransitionTime: '2027-01-01T02:19:29Z'
    message: 2 of 2 replicas serve revision f7acef1407
    observedGeneration: 1
    reason: Serving
    status: 'True'
    type: Ready
  - lastTransitionTime: '2027-01-01T02:19:29Z'
    message: ''
    observedGeneration: 1
    reason: AsWanted
    status: 'True'
    type: UpToDate
  - lastTransitionTime: '2027-01-01T02:19:29Z'
    message: ''
    observedGeneration: 1
    reason: AsWanted
    status: 'False'
    type: Reconciling
  - lastTransitionTime: '2027-01-01T02:19:25Z'
    message: ''
    observedGeneration: 1
    reason: AsWanted
    status: 'False'
    type: Stalled
  - lastTransitionTime: '2027-01-01T02:19:29Z'
    message: ''
    observedGeneration: 1
    reason: AsWanted
    status: 'False'
    type: Degraded
  message: 2 of 2 replicas serve revision f7acef1407
  observedGeneration: 1
  readyReplicas: 2
  replicas: 2
  rollout:
    podTarget:
      hash: afca2197fa
      since: '2027-01-01T02:19:25.808942Z'
    settled:
      fingerprint: 97c233a10d
      pins:
      - checkSha256: e9720a7ff52e5d56e1c7d25024826a053e3ff6c49e291a7f20e1163ee80b53fb
        name: m
        sha256: e50b7ca61da5b095a518483f114eb78f13253aa08c24186ec74f3e62ed56664b
      revision: f7acef1407
    settledPod:
      hostPort: 20000
      image: localhost/modelet:released
      mode: StaticPod
      resources:
        limits:
          cpu: 250m
          memory: 512Mi
      tokenSecret: token
  selector: modelet.dev/server=static
  servingRevision: f7acef1407
  updatedReplicas: 2
  wantedReplicas: 2
  wantedRevision: f7acef1407
---
apiVersion: modelet.dev/v1alpha1
kind: ModelReplica
metadata:
  creationTimestamp: '2027-01-01T02:19:25Z'
  generation: 5
  labels:
    app.kubernetes.io/managed-by: modelet
    modelet.dev/server: static
  name: static.n1
  namespace: edge-0
  ownerReferences:
  - apiVersion: modelet.dev/v1alpha1
    controller: true
    kind: ModelServer
    name: static
    uid: ef398983-a3db-48f7-81ca-5286a8efbced
  resourceVersion: '629'
  uid: a7304fe9-f313-40c8-8a3e-57d57dca642a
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
    revision: f7acef1407
  node: n1
  placed: true
  server: static
  staticPod:
    hostPort: 20000
    image: localhost/modelet:released
    mode: StaticPod
    resources:
      limits:
        cpu: 250m
        memory: 512Mi
    tokenSecret: token
  traffic: true
status:
  agent:
    image: localhost/modelet:released
    podHash: afca2197fa
  engine: tract
  reached: true
  revision: f7acef1407
  state: Serving
---
apiVersion: modelet.dev/v1alpha1
kind: ModelReplica
metadata:
  creationTimestamp: '2027-01-01T02:19:26Z'
  generation: 3
  labels:
    app.kubernetes.io/managed-by: modelet
    modelet.dev/server: static
  name: static.n3
  namespace: edge-0
  ownerReferences:
  - apiVersion: modelet.dev/v1alpha1
    controller: true
    kind: ModelServer
    name: static
    uid: ef398983-a3db-48f7-81ca-5286a8efbced
  resourceVersion: '639'
  uid: acafde93-8aee-4442-b479-a549fe7afd92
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
    revision: f7acef1407
  node: n3
  placed: true
  server: static
  staticPod:
    hostPort: 20000
    image: localhost/modelet:released
    mode: StaticPod
    resources:
      limits:
        cpu: 250m
        memory: 512Mi
    tokenSecret: token
  traffic: true
status:
  agent:
    image: localhost/modelet:released
    podHash: afca2197fa
  engine: tract
  reached: true
  revision: f7acef1407
  state: Serving
