apiVersion: apps/v1
kind: Deployment
metadata:
  name: modelet-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modelet.labels" "operator" | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas }}
  selector:
    matchLabels: {{- include "modelet.labels" "operator" | nindent 6 }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      {{- include "modelet.podMetadata" (list "operator" .Values.operator) | nindent 6 }}
    spec:
      {{- include "modelet.operatorPod" . | nindent 6 }}
      {{- include "modelet.affinity" (list . .Values.operator.affinity) | nindent 6 }}
      # Unlike anti-affinity, this lets an upgrade surge on two nodes, and both replicas run on one.
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "modelet.labels" "operator" | nindent 14 }}
      tolerations:
        # A replica on a dead node is replaced after half a minute instead of five.
        - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
        {{- range .Values.operator.tolerations }}
        - {{ toJson . }}
        {{- end }}
      containers:
        - name: operator
          image: {{ include "modelet.image" . | quote }}
          {{- include "modelet.restrictedContainer" . | nindent 10 }}
          args:
            - operator
            {{- include "modelet.commonArgs" . | nindent 12 }}
            - {{ print "--guard-image=" (include "modelet.image" .) | quote }}
            - --server-image-pull-policy={{ .Values.image.pullPolicy }}
            {{- range include "modelet.architectures" . | fromJsonArray }}
            - --image-architecture={{ . }}
            {{- end }}
            {{- range .Values.imagePullSecrets }}
            - --image-pull-secret={{ .name }}
            {{- end }}
          env:
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: status, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: status}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: status}
            timeoutSeconds: 3
            failureThreshold: 6
          resources: {{ toJson .Values.operator.resources }}
