# Whoever may view or edit a namespace's workloads may do the same with its ModelServers.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelet-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [modelet.dev]
    resources: [modelservers, modelservers/scale, modelreplicas]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: modelet-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [modelet.dev]
    resources: [modelservers, modelservers/scale]
    verbs: [create, update, patch, delete, deletecollection]
