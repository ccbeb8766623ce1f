# Two models for callers outside the cluster, behind TLS and a bearer token.
#
#   kubectl create secret generic scoring-token --from-literal=token="$(openssl rand -hex 32)"
#   kubectl create secret tls scoring-tls --cert=tls.crt --key=tls.key
apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  name: scoring
spec:
  models:
    - name: churn
      uri: https://models.example.com/churn/7/model.onnx
    - name: demand
      uri: https://models.example.com/demand/2/saved_model.tar.gz
      signature: serving_default
  service: {type: LoadBalancer, port: 443}
  access:
    tokenSecretName: scoring-token
    tlsSecretName: scoring-tls
