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
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - {name: operator, expression: "request.userInfo.username == {{ $operator }}"}
  validations:
    - message: modelet's operator may create a pod only as a dry run, unless it is a guard
      expression: request.operation != 'CREATE' || request.dryRun || object.metadata.?labels[?'modelet.dev/guard'].hasValue()
    # This sees the pod after mutating webhooks, which may name a mirror of the image or mount a CA bundle.
    - message: a guard has one unprivileged container, and no token, Secret or access to its node; exempt pods labelled modelet.dev/guard from whatever adds these
      expression: |-
        request.operation != 'CREATE' || request.dryRun
        || !object.spec.?automountServiceAccountToken.orValue(true)
        && !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
        && object.spec.?securityContext.?runAsNonRoot.orValue(false)
        && object.spec.?volumes.orValue([]).all(v, has(v.configMap) || has(v.emptyDir))
        && !has(object.spec.initContainers) && size(object.spec.containers) == 1
        && object.spec.containers.all(c, c.?args.orValue([]) == ['guard'] && !has(c.command) && !has(c.ports)
          && !has(c.envFrom) && c.?env.orValue([]).all(e, !e.?valueFrom.?secretKeyRef.hasValue())
          && !c.?securityContext.?allowPrivilegeEscalation.orValue(true)
          && c.securityContext.?runAsNonRoot.orValue(true) && !c.securityContext.?capabilities.?add.hasValue())
    - message: modelet's operator may delete no pod but a guard
      expression: request.operation != 'DELETE' || oldObject.metadata.?labels[?'modelet.dev/guard'].hasValue()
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
