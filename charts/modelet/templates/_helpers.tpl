{{/* A cluster has one installation, so names do not carry the release's. */}}

{{- define "modelet.labels" -}}
app.kubernetes.io/name: modelet
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "modelet.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag }}
{{- end }}

{{- define "modelet.serverImage" -}}
{{ .Values.serverImage.repository | default .Values.image.repository }}:{{ .Values.serverImage.tag | default .Values.image.tag }}
{{- end }}

{{/* The arguments that the operator and the agent share. */}}
{{- define "modelet.commonArgs" -}}
- --log-format=json
- {{ print "--server-image=" (include "modelet.serverImage" .) | quote }}
{{- with .Values.staticPods }}
- --static-port-min={{ .ports.min }}
- --static-port-max={{ .ports.max }}
{{- range .namespaces }}
- --static-namespace={{ . }}
{{- end }}
{{- range .secretNames }}
- --static-secret-name={{ . }}
{{- end }}
{{- end }}
{{- end }}

{{/* What the operator's and the uninstall check's pods share. */}}
{{- define "modelet.operatorPod" -}}
serviceAccountName: modelet-operator
enableServiceLinks: false
securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.operator.nodeSelector | toJson }}
{{- end }}

{{- define "modelet.restrictedContainer" -}}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
{{- end }}

{{/* A role with its binding. Takes `root`, `account` and `rules`, and `namespace` unless it is cluster-wide. */}}
{{- define "modelet.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (hasKey . "namespace") -}}
{{- $metadata := dict "name" (.name | default .account) "labels" (dict "app.kubernetes.io/name" "modelet") | merge (pick . "namespace") -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $metadata.name }}}
subjects:
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "modelet.enforce" -}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ . }}
spec:
  policyName: {{ . }}
  validationActions: [Deny]
{{- end }}
