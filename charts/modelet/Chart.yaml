apiVersion: v2
name: modelet
description: Keeps models answering on every chosen Kubernetes node
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.31.0-0"
keywords: [inference, onnx, tflite, edge]
