# Until the upgraded operator leads, the ModelServers' conditions still speak of the old image. This Job
# holds `helm upgrade` until then, so that a `kubectl wait` after it does not return too early.
apiVersion: batch/v1
kind: Job
metadata:
  name: modelet-wait-for-new-operator
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "modelet.labels" "upgrade-check" | nindent 4 }}
  annotations:
    helm.sh/hook: post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 2
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- include "modelet.podMetadata" (list "upgrade-check" .Values.operator) | nindent 6 }}
    spec:
      {{- include "modelet.checkPod" . | nindent 6 }}
      containers:
        - name: check
          image: {{ include "modelet.image" . | quote }}
          {{- include "modelet.restrictedContainer" . | nindent 10 }}
          args: [upgrade-check, {{ include "modelet.serverImage" . | quote }}]
          resources: {{ toJson .Values.operator.resources }}
