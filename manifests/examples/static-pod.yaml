# A model on port 8500 of every node, which comes back after a power cut with no control plane.
# The chart must list this namespace in staticPods.namespaces, and `token` in staticPods.secretNames.
#
#   kubectl create secret generic token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  name: line-camera
spec:
  mode: StaticPod
  hostPort: 8500
  access: {tokenSecretName: token}
  models:
    - name: defects
      uri: https://models.example.com/defects/3/model.tflite
  resources:
    limits: {memory: 512Mi}
