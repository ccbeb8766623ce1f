# Helm's error names this Job, so the name says what to do.
apiVersion: batch/v1
kind: Job
metadata:
  name: modelet-delete-modelservers-first
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modelet.labels" "uninstall-check" | nindent 4 }}
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 180
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- include "modelet.podMetadata" (list "uninstall-check" .Values.operator) | nindent 6 }}
    spec:
      {{- include "modelet.checkPod" . | nindent 6 }}
      containers:
        - name: check
          image: {{ include "modelet.image" . | quote }}
          {{- include "modelet.restrictedContainer" . | nindent 10 }}
          args: [uninstall-check]
          resources: {{ toJson .Values.operator.resources }}
