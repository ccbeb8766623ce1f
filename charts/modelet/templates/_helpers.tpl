{{/* A cluster has one installation, so names do not carry the release's. */}}

{{- define "modelet.labels" -}}
app.kubernetes.io/name: modelet
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* A pod's metadata. Takes a component and its values. Our own labels win, since selectors use them. */}}
{{- define "modelet.podMetadata" -}}
{{- $own := include "modelet.labels" (first .) -}}
labels: {{- $own | nindent 2 }}
{{- range $key, $value := (last .).podLabels }}
{{- if not (hasKey (fromYaml $own) $key) }}
  {{ quote $key }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- with (last .).podAnnotations }}
annotations: {{ toJson . }}
{{- end }}
{{- end }}

{{/* As JSON. The default is repeated here because `helm upgrade --reuse-values` leaves new ones out. */}}
{{- define "modelet.architectures" -}}
{{ .Values.image.architectures | default (list "amd64" "arm64") | toJson }}
{{- end }}

{{/* Takes the root and an affinity. A node need match only one of its terms, so each gets the architectures. */}}
{{- define "modelet.affinity" -}}
{{- $affinity := last . | default dict | deepCopy }}
{{- $architectures := include "modelet.architectures" (first .) | fromJsonArray }}
{{- $runsImage := dict "key" "kubernetes.io/arch" "operator" "In" "values" $architectures }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $terms := ($nodes.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms | default (list dict) }}
{{- range $terms }}
{{- $_ := set . "matchExpressions" (append (.matchExpressions | default list) $runsImage) }}
{{- end }}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) -}}
affinity: {{ set $affinity "nodeAffinity" $nodes | toJson }}
{{- end }}

{{/* A check goes to the operator's nodes. The operator's anti-affinity could leave it none, so it is left out. */}}
{{- define "modelet.checkPod" -}}
{{ include "modelet.operatorPod" . }}
tolerations: {{ toJson .Values.operator.tolerations }}
{{ include "modelet.affinity" (list . (pick (.Values.operator.affinity | default dict) "nodeAffinity")) }}
restartPolicy: Never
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
{{- range .labelKeys }}
- --static-label-key={{ . }}
{{- end }}
{{- range .annotationKeys }}
- --static-annotation-key={{ . }}
{{- end }}
{{- range .priorityClassNames }}
- --static-priority-class-name={{ . }}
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
{{- with .Values.operator.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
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
