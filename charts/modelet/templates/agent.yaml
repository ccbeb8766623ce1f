{{- with .Values.staticPods }}
{{- if .namespaces -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: modelet-agent
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "modelet.labels" "agent" | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "modelet.labels" "agent" | nindent 6 }}
  # Static pods serve on while their agent restarts, and no dead node can hold this upgrade up.
  updateStrategy:
    rollingUpdate: {maxUnavailable: 100%}
  template:
    metadata:
      {{- include "modelet.podMetadata" (list "agent" .agent) | nindent 6 }}
    spec:
      serviceAccountName: modelet-agent
      enableServiceLinks: false
      # It probes its node's static pods on loopback, where no NetworkPolicy can make one look dead.
      hostNetwork: true
      dnsPolicy: Default
      securityContext:
        seccompProfile: {type: RuntimeDefault}
        # Where SELinux is enforced, a container of the usual type may not use host folders.
        seLinuxOptions: {type: spc_t}
      imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .agent.nodeSelector | toJson }}
      tolerations:
        - operator: Exists
      {{- include "modelet.affinity" (list $ .agent.affinity) | nindent 6 }}
      {{- with .agent.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- if ne (include "modelet.serverImage" $) (include "modelet.image" $) }}
      # A static pod has no pull secret, so its image comes to the node with the agent.
      initContainers:
        - name: server-image
          image: {{ include "modelet.serverImage" $ | quote }}
          {{- include "modelet.restrictedContainer" $ | nindent 10 }}
          args: [--version]
          resources: {{ toJson .agent.resources }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "modelet.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - agent
            {{- include "modelet.commonArgs" $ | nindent 12 }}
            - --manifest-dir={{ .manifestDir }}
            - --state-dir={{ .stateDir }}
            - --run-dir=/run/modelet
            - --cache-limit={{ .cacheLimit }}
            - --start-timeout={{ .startTimeout }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # To give a cache folder to the server's user, and to remove it again.
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE]}
          resources: {{ toJson .agent.resources }}
          # Each has the same path as on the node, since manifests name these folders.
          volumeMounts:
            - {name: manifests, mountPath: {{ .manifestDir }}}
            - {name: state, mountPath: {{ .stateDir }}}
            - {name: run, mountPath: /run/modelet}
      volumes:
        - {name: manifests, hostPath: {path: {{ .manifestDir }}, type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: {{ .stateDir }}, type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/modelet, type: DirectoryOrCreate}}
{{- else if lookup "apps/v1" "DaemonSet" $.Release.Namespace "modelet-agent" }}
{{- range (lookup "modelet.dev/v1alpha1" "ModelReplica" "" "").items }}
{{- if .spec.staticPod }}
{{- fail (printf "staticPods.namespaces is empty, which would remove the agents and orphan the static pods of ModelServer %s/%s. Delete it, or change its mode, first." .metadata.namespace .spec.server) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
