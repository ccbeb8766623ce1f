# A sentence-embedding model from Hugging Face, on every node.
apiVersion: modelet.dev/v1alpha1
kind: ModelServer
metadata:
  name: embeddings
spec:
  models:
    - name: minilm
      uri: hf://sentence-transformers/all-MiniLM-L6-v2
      task: text-embedding
