{{- $operator := printf "'system:serviceaccount:%s:modelet-operator'" .Release.Namespace }}

{{- /* CEL: the object's `field` map is unchanged, but for the keys k for which `except` holds. */}}
{{- define "modelet.unchanged" -}}
[[object, oldObject], [oldObject, object]].all(pair,
  pair[0].?{{ .field }}.orValue({}).all(k, {{ .except }}
    || pair[1].?{{ .field }}[?k] == pair[0].?{{ .field }}[?k]))
{{- end }}

{{- define "modelet.sameSpecAndOwners" -}}
object.spec == oldObject.spec
&& object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences
&& object.metadata.?finalizers == oldObject.metadata.?finalizers
{{- end -}}

apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: modelet-operator-nodes
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}
  matchConditions:
    - {name: operator, expression: "request.userInfo.username == {{ $operator }}"}
  validations:
    - message: modelet's operator may change only its own labels on a node
      expression: |-
        {{- include "modelet.sameSpecAndOwners" . | nindent 8 }}
        && object.metadata.?annotations == oldObject.metadata.?annotations
        && {{ include "modelet.unchanged" (dict "field" "metadata.labels" "except" "k.contains('.modelet.node-restriction.kubernetes.io/')") | indent 8 | trim }}
{{ include "modelet.enforce" "modelet-operator-nodes" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: modelet-operator-pods
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: operator, expression: "request.userInfo.username == {{ $operator }}"}
  validations:
    - message: modelet's operator may create a pod only as a dry run
      expression: request.operation != 'CREATE' || request.dryRun
    - message: modelet's operator may change only the traffic label and its own annotations on a model server's pod
      expression: |-
        request.operation != 'UPDATE'
        || oldObject.metadata.?labels[?'modelet.dev/server'].hasValue()
        && {{ include "modelet.sameSpecAndOwners" . | indent 8 | trim }}
        && {{ include "modelet.unchanged" (dict "field" "metadata.labels" "except" "k == 'modelet.dev/traffic'") | indent 8 | trim }}
        && {{ include "modelet.unchanged" (dict "field" "metadata.annotations" "except" "k in ['modelet.dev/config', 'modelet.dev/config-sent', 'modelet.dev/peers']") | indent 8 | trim }}
{{ include "modelet.enforce" "modelet-operator-pods" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: modelet-replicas
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [modelet.dev], apiVersions: ["*"], resources: [modelreplicas], operations: [CREATE, UPDATE]}
  matchConditions:
    - {name: others, expression: "request.userInfo.username != {{ $operator }}"}
  validations:
    - message: only modelet's operator may write a ModelReplica's spec; change the ModelServer instead
      expression: request.operation == 'UPDATE' && object.spec == oldObject.spec
{{ include "modelet.enforce" "modelet-replicas" }}
{{- if .Values.staticPods.namespaces }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: modelet-agent
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [modelet.dev], apiVersions: ["*"], resources: [modelreplicas/status], operations: [UPDATE]}
  matchConditions:
    - name: agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:modelet-agent'
  validations:
    - message: modelet's agent may write only the status of its own node's replicas
      expression: |-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) == [oldObject.spec.node]
    - message: modelet's agent may write only status.agent
      expression: |-
        {{- include "modelet.unchanged" (dict "field" "status" "except" "k == 'agent'") | nindent 8 }}
{{ include "modelet.enforce" "modelet-agent" }}
{{- end }}
