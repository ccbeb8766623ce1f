# Two replicas among one site's nodes. Each new model must reproduce check.npz on one node before the
# other takes it, and a replica leaves a node whose GPU has been missing for half a minute.
#
#   kubectl create secret docker-registry registry-login --docker-server=registry.example.com ...
apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  name: defects
spec:
  models:
    - name: defects
      uri: oci://registry.example.com/defects:v3
      path: model.tflite
      credentialsSecretName: registry-login
      check: {path: check.npz, tolerance: 0.001}
  nodeSelector: {site: plant-1}
  replicas: 2
  resources:
    limits: {cpu: "1", memory: 512Mi}
  nodeProblems:
    conditions:
      - {type: GpuMissing, status: "True", unhealthyAfter: 30s}
    recoverAfter: 10m
