# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelservers.modelet.dev
spec:
  group: modelet.dev
  names:
    categories:
    - modelet
    kind: ModelServer
    plural: modelservers
    shortNames:
    - msrv
    singular: modelserver
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.readyReplicas
      name: Serving
      type: integer
    - jsonPath: .status.wantedReplicas
      name: Wanted
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .spec.mode
      name: Mode
      type: string
    - jsonPath: .status.servingRevision
      name: Revision
      type: string
    - jsonPath: .status.rollout.phase
      name: Phase
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A ModelServer names models, and the nodes that should serve them.
        properties:
          spec:
            description: Models to serve on a set of nodes.
            properties:
              access:
                description: Who may call the models. Health checks and metrics never need a token.
                properties:
                  anonymous:
                    description: Lets anyone who reaches the port call the models, with no token.
                    type: boolean
                  tlsSecretName:
                    description: A Secret with `tls.crt` and `tls.key`. With it, the inference port speaks TLS.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'write the name of an object in this namespace: lower-case letters, digits, ''-'' and ''.'''
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                  tokenSecretName:
                    description: |-
                      A Secret whose key `token` holds the valid bearer tokens, one on each line. A change to the Secret can
                      take about a minute to reach the pods.
                    maxLength: 253
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: 'write the name of an object in this namespace: lower-case letters, digits, ''-'' and ''.'''
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                type: object
                x-kubernetes-validations:
                - message: 'set either tokenSecretName or anonymous: true, not both'
                  rule: '!(has(self.tokenSecretName) && has(self.anonymous) && self.anonymous)'
              drainTimeout:
                description: |-
                  With replicas set, the longest that a node's drain waits for a replacement to serve, 5m by default.
                  With 0s there are no guard pods, so drains and node autoscalers overlook the replicas.
                maxLength: 32
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                  rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
              hostPort:
                description: The port on which each node answers, in mode StaticPod. The next port up serves status and metrics.
                format: int32
                maximum: 65534.0
                minimum: 1024.0
                nullable: true
                type: integer
              mode:
                default: DaemonSet
                description: |-
                  How the pods are run: DaemonSet, or StaticPod for pods that boot and serve without the control plane.
                  StaticPod also needs `hostPort` and `access`.
                enum:
                - DaemonSet
                - StaticPod
                type: string
              models:
                description: |-
                  The models to serve. Each chosen node runs one replica, which serves all of them. Any change here
                  makes a new revision, which the operator rolls out.
                items:
                  properties:
                    check:
                      description: |-
                        An .npz file of recorded inputs and outputs, in arrays named in/NAME and out/NAME. The model must
                        reproduce the outputs on each node before it serves there. Give either `path` or `uri`.
                      nullable: true
                      properties:
                        minAgreement:
                          description: |-
                            The share of rows that must agree with the recorded ones, from 0 to 1. If you leave this out, every
                            value must be within the tolerance.
                          format: double
                          maximum: 1.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        path:
                          description: The file's path in the model's own folder, archive or repository.
                          maxLength: 1024
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write a path inside the source, with no leading '/' and no '..'
                            rule: '!self.matches(''^/|(^|/)[.][.](/|$)'')'
                        tolerance:
                          description: |-
                            How far a number may be from the recorded one, as a share of the largest magnitude in that output. The
                            default is 0.001.
                          format: double
                          minimum: 0.0
                          nullable: true
                          type: number
                        uri:
                          description: The file's address, if it is stored apart from the model.
                          maxLength: 4096
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write an address that starts with https://, http://, oci://, s3://, gs://, az:// or hf://
                            rule: self.matches('^(?i)(https?|oci|s3|gs|az|hf)://[^/ ]')
                          - message: put the user and password in a Secret and name it in credentialsSecretName
                            rule: '!self.matches(''^(?i)https?://[^/?#]*@'')'
                      type: object
                      x-kubernetes-validations:
                      - message: give either path, for a file in the model's source, or uri
                        rule: has(self.path) != has(self.uri)
                    convolutions:
                      description: |-
                        The instructions that modelet's own convolutions use: auto (the default), avx2, or none to leave every
                        convolution to the engine.
                      enum:
                      - auto
                      - avx2
                      - none
                      type: string
                    credentialsSecretName:
                      description: A Secret with the credentials, CA certificate or proxy needed to download the model.
                      maxLength: 253
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: 'write the name of an object in this namespace: lower-case letters, digits, ''-'' and ''.'''
                        rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    engine:
                      description: |-
                        The engine that runs the model: tract, onnxruntime, or auto (the default), which chooses by the
                        model's size and operators.
                      enum:
                      - auto
                      - tract
                      - onnxruntime
                      type: string
                    image:
                      description: Settings for a picture task. They override what the model's own files say.
                      properties:
                        activation:
                          description: How a classifier's output becomes scores.
                          enum:
                          - softmax
                          - sigmoid
                          - none
                          - null
                          nullable: true
                          type: string
                        channels:
                          description: The channels that the model takes, in order.
                          enum:
                          - rgb
                          - bgr
                          - grey
                          - null
                          nullable: true
                          type: string
                        cropFraction:
                          description: 'The share of each side that is kept after resizing: 0.875 resizes to 256 and crops to 224.'
                          format: double
                          maximum: 1.0
                          minimum: 0.1
                          nullable: true
                          type: number
                        detector:
                          description: How a detector's outputs are laid out.
                          enum:
                          - ssd
                          - mediapipe
                          - yolo
                          - yolo-end2end
                          - yolov5
                          - detr
                          - rt-detr
                          - null
                          nullable: true
                          type: string
                        height:
                          description: The height to resize to, if the model accepts any height.
                          format: uint32
                          maximum: 8192.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        interpolation:
                          description: The library and the filter that resized the pictures in training.
                          enum:
                          - pillow-nearest
                          - pillow-bilinear
                          - pillow-bicubic
                          - pillow-lanczos
                          - opencv-nearest
                          - opencv-bilinear
                          - opencv-bicubic
                          - opencv-area
                          - null
                          nullable: true
                          type: string
                        layout:
                          description: The order of the input's axes, where its shape does not show it.
                          enum:
                          - nchw
                          - nhwc
                          - null
                          nullable: true
                          type: string
                        maxOverlap:
                          description: If two boxes overlap by more than this (intersection over union), keep only the better one.
                          format: double
                          maximum: 1.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        maxValue:
                          description: The value of a white pixel on the scale of `mean` and `std`, such as 255. The default is 1.
                          format: double
                          nullable: true
                          type: number
                        mean:
                          description: The mean to subtract from each channel, with pixels from 0 to 1. Give one number, or one per channel.
                          items:
                            format: double
                            type: number
                          maxItems: 3
                          type: array
                        output:
                          description: The output that holds the scores or the embedding, where the graph has several.
                          maxLength: 1024
                          nullable: true
                          type: string
                        pad:
                          description: The grey level of a letterbox's padding, from 0 to 255.
                          format: uint8
                          maximum: 255.0
                          minimum: 0.0
                          nullable: true
                          type: integer
                        pooling:
                          description: How the vectors of a picture's tokens become one embedding.
                          enum:
                          - cls
                          - mean
                          - null
                          nullable: true
                          type: string
                        resize:
                          description: How a picture is brought to the model's size. `fit` keeps its shape, for a graph that takes any size.
                          enum:
                          - stretch
                          - crop
                          - letterbox
                          - fit
                          - null
                          nullable: true
                          type: string
                        std:
                          description: The standard deviation to divide each channel by, after subtracting the mean.
                          items:
                            format: double
                            type: number
                          maxItems: 3
                          type: array
                        threshold:
                          description: Leave out detections with a lower score, unless the request sets another.
                          format: double
                          maximum: 1.0
                          minimum: 0.0
                          nullable: true
                          type: number
                        width:
                          description: The width to resize to, if the model accepts any width.
                          format: uint32
                          maximum: 8192.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                      type: object
                    labels:
                      description: |-
                        A text file with the name of one class on each line. It overrides the model's own labels, and needs a
                        `task`. Give either `path` or `uri`.
                      nullable: true
                      properties:
                        path:
                          description: The file's path in the model's own folder, archive or repository.
                          maxLength: 1024
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write a path inside the source, with no leading '/' and no '..'
                            rule: '!self.matches(''^/|(^|/)[.][.](/|$)'')'
                        uri:
                          description: The file's address, if it is stored apart from the model.
                          maxLength: 4096
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write an address that starts with https://, http://, oci://, s3://, gs://, az:// or hf://
                            rule: self.matches('^(?i)(https?|oci|s3|gs|az|hf)://[^/ ]')
                          - message: put the user and password in a Secret and name it in credentialsSecretName
                            rule: '!self.matches(''^(?i)https?://[^/?#]*@'')'
                      type: object
                      x-kubernetes-validations:
                      - message: give either path, for a file in the model's source, or uri
                        rule: has(self.path) != has(self.uri)
                    name:
                      description: The name by which clients ask for this model.
                      maxLength: 63
                      type: string
                      x-kubernetes-validations:
                      - message: write a name of letters, digits, '-', '_' and '.' that starts with a letter or digit
                        rule: self.matches('^[A-Za-z0-9][-A-Za-z0-9_.]*$')
                    outputs:
                      description: 'Which outputs to serve: nodes of a frozen TensorFlow graph, or some of a signature''s outputs.'
                      items:
                        maxLength: 512
                        type: string
                      maxItems: 64
                      type: array
                    path:
                      description: The file or folder to serve, if the address holds several models.
                      maxLength: 1024
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: write a path inside the source, with no leading '/' and no '..'
                        rule: '!self.matches(''^/|(^|/)[.][.](/|$)'')'
                    plainHttp:
                      description: Allows an OCI registry to be reached over plain HTTP.
                      type: boolean
                    sha256:
                      description: |-
                        The digest that the model must have, as `modelet inspect` prints it. If you leave this out, every
                        replica is held to the digest that the first one finds.
                      maxLength: 128
                      nullable: true
                      type: string
                      x-kubernetes-validations:
                      - message: write the 64 hexadecimal digits that `modelet inspect` prints
                        rule: self.matches('^(?i)(sha256:)?[0-9a-f]{64}$')
                    signature:
                      description: Which signature to serve, if a TensorFlow or TFLite model has several.
                      maxLength: 253
                      nullable: true
                      type: string
                    task:
                      description: |-
                        What the model is for. With a task, callers send text or pictures instead of tensors. To serve the
                        tensors too, list the model a second time under another name.
                      enum:
                      - text-embedding
                      - text-ranking
                      - text-classification
                      - token-classification
                      - image-classification
                      - object-detection
                      - image-embedding
                      - image
                      - null
                      nullable: true
                      type: string
                    text:
                      description: Settings for a text task. They override what the model's own files say.
                      properties:
                        activation:
                          description: How a classifier's or ranker's logits become scores.
                          enum:
                          - softmax
                          - sigmoid
                          - none
                          - null
                          nullable: true
                          type: string
                        lowercase:
                          description: Put each text into lower case.
                          nullable: true
                          type: boolean
                        maxTokens:
                          description: The most tokens that the model reads. A longer text is cut.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 1.0
                          nullable: true
                          type: integer
                        normalize:
                          description: Scale each embedding to a length of 1.
                          nullable: true
                          type: boolean
                        pooling:
                          description: How the vectors of a text's tokens become one vector.
                          enum:
                          - cls
                          - max
                          - mean
                          - mean_sqrt_len_tokens
                          - weightedmean
                          - lasttoken
                          - null
                          nullable: true
                          type: string
                        prompt:
                          description: Words that are put before each text, unless the request names another prompt.
                          maxLength: 4096
                          nullable: true
                          type: string
                      type: object
                    uri:
                      description: The model's address. It starts with https://, http://, oci://, s3://, gs://, az:// or hf://.
                      maxLength: 4096
                      type: string
                      x-kubernetes-validations:
                      - message: write an address that starts with https://, http://, oci://, s3://, gs://, az:// or hf://
                        rule: self.matches('^(?i)(https?|oci|s3|gs|az|hf)://[^/ ]')
                      - message: put the user and password in a Secret and name it in credentialsSecretName
                        rule: '!self.matches(''^(?i)https?://[^/?#]*@'')'
                    workloadIdentity:
                      description: Downloads the model with the cloud identity of `serviceAccountName`, instead of with a Secret.
                      type: boolean
                  required:
                  - name
                  - uri
                  type: object
                  x-kubernetes-validations:
                  - message: text needs a task that takes text, such as text-embedding
                    rule: '!has(self.text) || (has(self.task) && self.task in [''text-embedding'', ''text-ranking'', ''text-classification'', ''token-classification''])'
                  - message: image needs a task that takes pictures, such as image-classification
                    rule: '!has(self.image) || (has(self.task) && self.task in [''image-classification'', ''object-detection'', ''image-embedding'', ''image''])'
                  - message: labels needs a task, such as image-classification
                    rule: '!has(self.labels) || has(self.task)'
                maxItems: 32
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              nodeExpressions:
                description: |-
                  Further rules for a node's labels, as in a pod's node affinity. A node must match all of them, and
                  `nodeSelector` too.
                items:
                  properties:
                    key:
                      description: The key of a node's label.
                      maxLength: 317
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
                      type: string
                    operator:
                      description: How the label's value is compared with `values`.
                      enum:
                      - In
                      - NotIn
                      - Exists
                      - DoesNotExist
                      - Gt
                      - Lt
                      type: string
                    values:
                      description: The values to compare with. Exists and DoesNotExist take none.
                      items:
                        maxLength: 63
                        pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                        type: string
                      maxItems: 256
                      type: array
                  required:
                  - key
                  - operator
                  type: object
                  x-kubernetes-validations:
                  - message: Exists and DoesNotExist take no values, and the other operators need some
                    rule: (self.operator in ['Exists', 'DoesNotExist']) != (has(self.values) && size(self.values) > 0)
                  - message: Gt and Lt take one whole number, in quotes
                    rule: '!(self.operator in [''Gt'', ''Lt'']) || (has(self.values) && size(self.values) == 1 && self.values[0].matches(''^[0-9]{1,18}$''))'
                maxItems: 32
                type: array
              nodeProblems:
                description: 'When a node counts as bad. The operator quarantines a bad node: it gets no traffic and no new replica.'
                properties:
                  conditions:
                    description: |-
                      Node conditions to act on, in addition to the built-in ones. An entry replaces the built-in rule of
                      the same type and status.
                    items:
                      properties:
                        ignore:
                          description: Tells the operator never to act on this type.
                          type: boolean
                        status:
                          description: The condition's status that makes the node bad.
                          enum:
                          - 'True'
                          - 'False'
                          - Unknown
                          nullable: true
                          type: string
                        type:
                          description: The type of a node condition. With `ignore`, it may also be the reason of a kernel event.
                          maxLength: 316
                          minLength: 1
                          type: string
                        unhealthyAfter:
                          description: |-
                            How long the condition must have that status before the node counts as bad. If you leave this out, it
                            counts at once.
                          maxLength: 32
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                            rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
                      required:
                      - type
                      type: object
                      x-kubernetes-validations:
                      - message: 'give the status that is bad, such as status: "True", or ignore: true'
                        rule: has(self.status) || (has(self.ignore) && self.ignore)
                    maxItems: 64
                    type: array
                  recoverAfter:
                    description: |-
                      How long a quarantined node must stay healthy before it gets traffic again. The default is 5m, and the
                      time doubles whenever the node goes bad again soon.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                      rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
                type: object
              nodeSelector:
                additionalProperties:
                  type: string
                description: The labels that a node must have. If you leave this out, every node without a taint is selected.
                type: object
              pod:
                description: |-
                  Extra settings for every pod. A change here replaces the pods. In mode StaticPod, the administrator must
                  have allowed each key and the priority class.
                properties:
                  annotations:
                    additionalProperties:
                      maxLength: 4096
                      type: string
                    description: Annotations to add to each pod.
                    maxProperties: 32
                    type: object
                    x-kubernetes-validations:
                    - message: write keys such as cost-center or example.com/team, with up to 63 characters after the '/'
                      rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && !k.matches('^[^/]{254}'))
                    - message: modelet or Kubernetes sets kubectl.kubernetes.io/restartedAt, kubernetes.io/config.hash, kubernetes.io/config.mirror, kubernetes.io/config.seen, kubernetes.io/config.source and the keys in modelet.dev; remove them
                      rule: self.all(k, !k.matches('(^|[.])modelet[.]dev/') && !(k in ["kubectl.kubernetes.io/restartedAt","kubernetes.io/config.hash","kubernetes.io/config.mirror","kubernetes.io/config.seen","kubernetes.io/config.source"]))
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$
                      type: string
                    description: Labels to add to each pod.
                    maxProperties: 64
                    type: object
                    x-kubernetes-validations:
                    - message: write keys such as cost-center or example.com/team, with up to 63 characters after the '/'
                      rule: self.all(k, k.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$') && !k.matches('^[^/]{254}'))
                    - message: modelet or Kubernetes sets app.kubernetes.io/managed-by, controller-revision-hash, pod-template-generation and the keys in modelet.dev; remove them
                      rule: self.all(k, !k.matches('(^|[.])modelet[.]dev/') && !(k in ["app.kubernetes.io/managed-by","controller-revision-hash","pod-template-generation"]))
                  priorityClassName:
                    description: The name of the pods' PriorityClass.
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: write the name of a PriorityClass
                      rule: self == '' || self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                type: object
              replicas:
                description: How many of the selected nodes get a replica. If you leave this out, all of them do.
                format: int32
                maximum: 100000.0
                minimum: 0.0
                nullable: true
                type: integer
              resources:
                description: The CPU and memory of each pod. The server runs one thread for each whole core of its CPU limit.
                properties:
                  limits:
                    description: The most that each pod may use.
                    properties:
                      cpu:
                        description: A number of cores, such as 2 or 500m.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                      memory:
                        description: An amount of memory, such as 512Mi.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                    type: object
                  requests:
                    description: |-
                      What a node must have free to get a replica. Each request defaults to its limit, or else to 100m of
                      CPU and 64Mi of memory.
                    properties:
                      cpu:
                        description: A number of cores, such as 2 or 500m.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                      memory:
                        description: An amount of memory, such as 512Mi.
                        maxLength: 32
                        nullable: true
                        x-kubernetes-int-or-string: true
                        x-kubernetes-validations:
                        - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                          rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                    type: object
                type: object
                x-kubernetes-validations:
                - message: requests.cpu may not be more than limits.cpu
                  rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.cpu) || !has(self.limits.cpu) || !isQuantity(string(self.requests.cpu)) || !isQuantity(string(self.limits.cpu)) || !quantity(string(self.requests.cpu)).isGreaterThan(quantity(string(self.limits.cpu)))'
                - message: requests.memory may not be more than limits.memory
                  rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.memory) || !has(self.limits.memory) || !isQuantity(string(self.requests.memory)) || !isQuantity(string(self.limits.memory)) || !quantity(string(self.requests.memory)).isGreaterThan(quantity(string(self.limits.memory)))'
                - message: limits.memory is below 8Mi; write mebibytes as 512Mi, since 512m and 512 count bytes
                  rule: '!has(self.limits) || !has(self.limits.memory) || !isQuantity(string(self.limits.memory)) || !quantity(string(self.limits.memory)).isLessThan(quantity(''8Mi''))'
              rollout:
                description: How the operator rolls out a new revision of the models.
                properties:
                  allowInterfaceChange:
                    description: |-
                      Allows a revision that could break today's callers, because it changes a model's tensors or removes a
                      model that is still being called.
                    type: boolean
                  deadline:
                    description: |-
                      How long a rollout may go without progress before the operator stops it. The default is 10m. A
                      download that advances counts as progress, and time spent in a hold is not counted.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                      rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
                  probation:
                    description: |-
                      For this long after a swap, a failure on live requests rolls the revision back. The default is 10m,
                      and 0s turns this off.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                      rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
                  replay:
                    description: Replay tests a new model on requests that the old one recently answered, before any caller reaches it.
                    properties:
                      maxSlowdown:
                        description: How many times as slow as the old model the new one may be. There is no limit by default.
                        format: double
                        minimum: 1.0
                        nullable: true
                        type: number
                      minAgreement:
                        description: |-
                          The share of those requests on which the new model must agree with the old one, from 0 to 1. There is
                          no limit by default.
                        format: double
                        maximum: 1.0
                        minimum: 0.0
                        nullable: true
                        type: number
                      requests:
                        description: |-
                          How many recent requests each replica keeps in memory for each model. The default is 64, and 0 turns
                          replay off.
                        format: uint32
                        maximum: 4096.0
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                    x-kubernetes-validations:
                    - message: 'minAgreement and maxSlowdown need requests to compare on; remove requests: 0'
                      rule: '!has(self.requests) || self.requests > 0 || !(has(self.minAgreement) || has(self.maxSlowdown))'
                  stages:
                    description: Groups of nodes that get a new revision one after another. The remaining nodes get it last.
                    items:
                      properties:
                        hold:
                          description: |-
                            How long to wait once this stage serves the revision, such as 30m. With Manual, the rollout waits for
                            `modelet rollout promote`.
                          maxLength: 32
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: write Manual, or a time such as 30s, 5m or 1h30m
                            rule: self.matches('^(Manual|([0-9]{1,5}(h|m|s))+)$')
                        nodeSelector:
                          additionalProperties:
                            type: string
                          description: The labels that put a node in this stage. A node belongs to the first stage that it matches.
                          type: object
                      required:
                      - nodeSelector
                      type: object
                    maxItems: 16
                    type: array
                  window:
                    description: |-
                      The hours in which nodes may swap to a new revision. They download it beforehand. Rollbacks and new pods
                      never wait for the window.
                    nullable: true
                    properties:
                      duration:
                        description: How long the window stays open, such as 2h.
                        maxLength: 32
                        type: string
                        x-kubernetes-validations:
                        - message: write whole numbers with the units h, m or s, such as 30s, 5m or 1h30m
                          rule: self.matches('^([0-9]{1,5}(h|m|s))+$')
                      schedule:
                        description: 'When the window opens, as a CronJob''s schedule: "0 2 * * 1-5" is 02:00 on weekdays.'
                        maxLength: 256
                        type: string
                        x-kubernetes-validations:
                        - message: 'write five fields: minute (0-59), hour (0-23), day of the month (1-31), month (1-12) and day of the week (0-6, from Sunday), such as ''0 2 * * 1-5'' for 02:00 on weekdays'
                          rule: 'self.matches(''^(@yearly|@annually|@monthly|@weekly|@daily|@midnight|@hourly|(?i: *([*?]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0?[1-9][0-9]?)?(,([*?]|([0-5]?[0-9])(-([0-5]?[0-9]))?)(/0?[1-9][0-9]?)?)* +([*?]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0?[1-9][0-9]?)?(,([*?]|([01]?[0-9]|2[0-3])(-([01]?[0-9]|2[0-3]))?)(/0?[1-9][0-9]?)?)* +([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0?[1-9][0-9]?)?(,([*?]|(0?[1-9]|[12][0-9]|3[01])(-(0?[1-9]|[12][0-9]|3[01]))?)(/0?[1-9][0-9]?)?)* +([*?]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/0?[1-9][0-9]?)?(,([*?]|(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(-(0?[1-9]|1[0-2]|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))?)(/0?[1-9][0-9]?)?)* +([*?]|(0?[0-6]|sun|mon|tue|wed|thu|fri|sat)(-(0?[0-6]|sun|mon|tue|wed|thu|fri|sat))?)(/0?[1-9][0-9]?)?(,([*?]|(0?[0-6]|sun|mon|tue|wed|thu|fri|sat)(-(0?[0-6]|sun|mon|tue|wed|thu|fri|sat))?)(/0?[1-9][0-9]?)?)* *))$'')'
                      timeZone:
                        description: The schedule's time zone, such as Europe/Berlin. The default is UTC.
                        maxLength: 64
                        nullable: true
                        type: string
                        x-kubernetes-validations:
                        - message: write a name from the tz database, such as Europe/Berlin or America/Chicago
                          rule: self.matches('^[A-Za-z][-+/_A-Za-z0-9]*$') && self != 'Local' && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0
                    required:
                    - duration
                    - schedule
                    type: object
                    x-kubernetes-validations:
                    - message: a window of no length never opens; write a duration such as 2h
                      rule: self.duration.matches('[1-9]')
                type: object
              service:
                description: The Service in front of the replicas. It has the ModelServer's name.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the Service, such as those that a cloud's load balancer reads.
                    type: object
                  port:
                    default: 8080
                    description: The Service's port, for both REST and gRPC.
                    format: int32
                    maximum: 65535.0
                    minimum: 1.0
                    type: integer
                  traffic:
                    description: |-
                      Which replica a client reaches: PreferSameNode (the default), PreferSameZone or OnlySameNode. With
                      OnlySameNode, a client gets no answer while its own node has no replica in the Service.
                    enum:
                    - PreferSameNode
                    - PreferSameZone
                    - OnlySameNode
                    type: string
                  type:
                    default: ClusterIP
                    description: The Service's type. Any type but ClusterIP also needs `access`.
                    enum:
                    - ClusterIP
                    - NodePort
                    - LoadBalancer
                    type: string
                type: object
              serviceAccountName:
                description: The pods' service account, which a model with `workloadIdentity` needs. Its API token is not mounted.
                maxLength: 253
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: 'write the name of an object in this namespace: lower-case letters, digits, ''-'' and ''.'''
                  rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
              tolerations:
                description: The taints that a node may have and still get a replica. Write them as in a pod.
                items:
                  description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                  properties:
                    effect:
                      description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                      type: string
                    key:
                      description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                      type: string
                    operator:
                      description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                      type: string
                    tolerationSeconds:
                      description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                      format: int64
                      type: integer
                    value:
                      description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                      type: string
                  type: object
                maxItems: 32
                type: array
                x-kubernetes-validations:
                - message: a toleration has operator Equal and a key, or operator Exists and no value
                  rule: 'self.all(t, has(t.operator) && t.operator == ''Exists'' ? !has(t.value) || t.value == '''' : has(t.key) && (!has(t.operator) || t.operator == ''Equal''))'
                - message: a toleration's effect is NoSchedule, PreferNoSchedule or NoExecute
                  rule: self.all(t, !has(t.effect) || t.effect in ['', 'NoSchedule', 'PreferNoSchedule', 'NoExecute'])
            required:
            - models
            type: object
            x-kubernetes-validations:
            - message: mode StaticPod needs hostPort, such as 8500
              rule: self.mode != 'StaticPod' || has(self.hostPort)
            - message: hostPort is only for mode StaticPod; remove it, or use service.type NodePort
              rule: self.mode == 'StaticPod' || !has(self.hostPort)
            - message: 'mode StaticPod, and any service.type but ClusterIP, opens the port beyond the cluster: set access.tokenSecretName, or access.anonymous: true'
              rule: (self.mode != 'StaticPod' && (!has(self.service) || self.service.type == 'ClusterIP')) || (has(self.access) && (has(self.access.tokenSecretName) || (has(self.access.anonymous) && self.access.anonymous)))
            - message: a static pod cannot have a service account; remove serviceAccountName
              rule: self.mode != 'StaticPod' || !has(self.serviceAccountName)
            - message: a static pod would use the node's own identity; use credentialsSecretName in place of workloadIdentity
              rule: self.mode != 'StaticPod' || self.models.all(m, !has(m.workloadIdentity) || !m.workloadIdentity)
          status:
            default:
              observedGeneration: -1
            description: What the operator last observed.
            nullable: true
            properties:
              conditions:
                description: The conditions Ready, UpToDate, Reconciling, Stalled, Degraded and Guarded.
                items:
                  description: Condition contains details for one aspect of the current state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: lastTransitionTime is the last time the condition transitioned from one status to another. This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: message is a human readable message indicating details about the transition. This may be an empty string.
                      type: string
                    observedGeneration:
                      description: observedGeneration represents the .metadata.generation that the condition was set based upon. For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date with respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating the reason for the condition's last transition. Producers of specific condition types may define expected values and meanings for this field, and whether the values are considered a guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              message:
                description: The most urgent of the conditions' messages.
                type: string
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              readyReplicas:
                default: 0
                description: How many replicas answer behind the Service.
                format: int32
                type: integer
              replicas:
                default: 0
                description: How many nodes hold a replica.
                format: int32
                type: integer
              rollout:
                description: The operator's record of the current rollout and of earlier ones.
                properties:
                  crashes:
                    description: Crashes of a revision during its probation, which are too few so far to roll it back.
                    items:
                      properties:
                        at:
                          description: MicroTime is version of Time with microsecond level precision.
                          format: date-time
                          type: string
                        cause:
                          description: 'Why something is as it is: a word to match on, and a sentence for people.'
                          properties:
                            message:
                              type: string
                            reason:
                              type: string
                          required:
                          - message
                          - reason
                          type: object
                        node:
                          type: string
                        revision:
                          type: string
                      required:
                      - at
                      - cause
                      - node
                      - revision
                      type: object
                    type: array
                  history:
                    description: The last ten rollouts, newest first.
                    items:
                      description: One rollout of one revision.
                      properties:
                        cause:
                          description: Why it stalled or was rolled back.
                          nullable: true
                          properties:
                            message:
                              type: string
                            reason:
                              type: string
                          required:
                          - message
                          - reason
                          type: object
                        comparison:
                          description: What the canary compared it on, and the result.
                          nullable: true
                          type: string
                        ended:
                          description: When it reached its outcome.
                          format: date-time
                          nullable: true
                          type: string
                        outcome:
                          enum:
                          - RollingOut
                          - Settled
                          - Stalled
                          - RolledBack
                          - Abandoned
                          type: string
                        pins:
                          description: Empty if its models were never fetched.
                          items:
                            description: What the canary found at a model's address.
                            properties:
                              baseline:
                                description: What a model's callers rely on.
                                nullable: true
                                properties:
                                  answeredWarmUp:
                                    description: Whether the model answered the made-up inputs of its warm-up.
                                    type: boolean
                                  inputs:
                                    items:
                                      properties:
                                        datatype:
                                          type: string
                                        labels:
                                          description: A digest of the column labels.
                                          nullable: true
                                          type: string
                                        name:
                                          type: string
                                        quantization:
                                          nullable: true
                                          type: string
                                        shape:
                                          type: string
                                      required:
                                      - datatype
                                      - name
                                      - shape
                                      type: object
                                    type: array
                                  outputs:
                                    items:
                                      properties:
                                        datatype:
                                          type: string
                                        labels:
                                          description: A digest of the column labels.
                                          nullable: true
                                          type: string
                                        name:
                                          type: string
                                        quantization:
                                          nullable: true
                                          type: string
                                        shape:
                                          type: string
                                      required:
                                      - datatype
                                      - name
                                      - shape
                                      type: object
                                    type: array
                                  unlistedInputs:
                                    description: The inputs for which the list had no room.
                                    nullable: true
                                    properties:
                                      count:
                                        format: uint32
                                        minimum: 0.0
                                        type: integer
                                      digest:
                                        description: A digest of their summaries, in the order of their names.
                                        type: string
                                    required:
                                    - count
                                    - digest
                                    type: object
                                  unlistedOutputs:
                                    description: The outputs for which the list had no room.
                                    nullable: true
                                    properties:
                                      count:
                                        format: uint32
                                        minimum: 0.0
                                        type: integer
                                      digest:
                                        description: A digest of their summaries, in the order of their names.
                                        type: string
                                    required:
                                    - count
                                    - digest
                                    type: object
                                type: object
                              checkSha256:
                                nullable: true
                                type: string
                              entry:
                                description: A fingerprint of the model's entry in the spec and of modelet.dev/reload. The pin holds while both stay.
                                nullable: true
                                type: string
                              labelsSha256:
                                nullable: true
                                type: string
                              layoutSha256:
                                nullable: true
                                type: string
                              name:
                                type: string
                              sha256:
                                type: string
                              sourceVersion:
                                nullable: true
                                type: string
                              stateful:
                                type: boolean
                            required:
                            - name
                            - sha256
                            type: object
                          type: array
                        revision:
                          type: string
                        started:
                          description: MicroTime is version of Time with microsecond level precision.
                          format: date-time
                          type: string
                      required:
                      - outcome
                      - revision
                      - started
                      type: object
                    type: array
                  phase:
                    description: 'How far the wanted revision has come: Pending, Canary, Spreading, Holding, Probation, Settled or Stalled.'
                    enum:
                    - Settled
                    - Pending
                    - Canary
                    - Spreading
                    - Holding
                    - Probation
                    - Stalled
                    - null
                    nullable: true
                    type: string
                  podStall:
                    description: A failure that holds until something changes that could mend it.
                    nullable: true
                    properties:
                      attempt:
                        description: A fingerprint of the settings that bear on this failure.
                        type: string
                      cause:
                        description: 'Why something is as it is: a word to match on, and a sentence for people.'
                        properties:
                          message:
                            type: string
                          reason:
                            type: string
                        required:
                        - message
                        - reason
                        type: object
                      memoryLimit:
                        description: The memory limit under which the server crashed, in bytes.
                        format: int64
                        nullable: true
                        type: integer
                      needsSecondReplica:
                        description: The revision might fit with the old one unloaded, if another replica served meanwhile.
                        type: boolean
                      since:
                        description: MicroTime is version of Time with microsecond level precision.
                        format: date-time
                        type: string
                    required:
                    - attempt
                    - cause
                    - since
                    type: object
                  podTarget:
                    description: The pod that every node should have now. Warnings from before `since` were about another pod.
                    nullable: true
                    properties:
                      hash:
                        type: string
                      since:
                        description: MicroTime is version of Time with microsecond level precision.
                        format: date-time
                        type: string
                    required:
                    - hash
                    - since
                    type: object
                  previous:
                    description: |-
                      The revision that served before the settled one. The replicas keep its files, so that they can go
                      back.
                    nullable: true
                    properties:
                      fingerprint:
                        description: A fingerprint of the revision's models, which tells a true copy of its config from an edited one.
                        type: string
                      pins:
                        items:
                          description: What the canary found at a model's address.
                          properties:
                            baseline:
                              description: What a model's callers rely on.
                              nullable: true
                              properties:
                                answeredWarmUp:
                                  description: Whether the model answered the made-up inputs of its warm-up.
                                  type: boolean
                                inputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                outputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                unlistedInputs:
                                  description: The inputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                                unlistedOutputs:
                                  description: The outputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                              type: object
                            checkSha256:
                              nullable: true
                              type: string
                            entry:
                              description: A fingerprint of the model's entry in the spec and of modelet.dev/reload. The pin holds while both stay.
                              nullable: true
                              type: string
                            labelsSha256:
                              nullable: true
                              type: string
                            layoutSha256:
                              nullable: true
                              type: string
                            name:
                              type: string
                            sha256:
                              type: string
                            sourceVersion:
                              nullable: true
                              type: string
                            stateful:
                              type: boolean
                          required:
                          - name
                          - sha256
                          type: object
                        type: array
                      revision:
                        type: string
                      undone:
                        description: It was replaced by a return to an earlier revision.
                        type: boolean
                    required:
                    - fingerprint
                    - pins
                    - revision
                    type: object
                  probation:
                    description: Set while a failure would roll the settled revision back to the previous one.
                    nullable: true
                    properties:
                      until:
                        description: MicroTime is version of Time with microsecond level precision.
                        format: date-time
                        type: string
                    required:
                    - until
                    type: object
                  settled:
                    description: The last revision that reached every healthy replica.
                    nullable: true
                    properties:
                      fingerprint:
                        description: A fingerprint of the revision's models, which tells a true copy of its config from an edited one.
                        type: string
                      pins:
                        items:
                          description: What the canary found at a model's address.
                          properties:
                            baseline:
                              description: What a model's callers rely on.
                              nullable: true
                              properties:
                                answeredWarmUp:
                                  description: Whether the model answered the made-up inputs of its warm-up.
                                  type: boolean
                                inputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                outputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                unlistedInputs:
                                  description: The inputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                                unlistedOutputs:
                                  description: The outputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                              type: object
                            checkSha256:
                              nullable: true
                              type: string
                            entry:
                              description: A fingerprint of the model's entry in the spec and of modelet.dev/reload. The pin holds while both stay.
                              nullable: true
                              type: string
                            labelsSha256:
                              nullable: true
                              type: string
                            layoutSha256:
                              nullable: true
                              type: string
                            name:
                              type: string
                            sha256:
                              type: string
                            sourceVersion:
                              nullable: true
                              type: string
                            stateful:
                              type: boolean
                          required:
                          - name
                          - sha256
                          type: object
                        type: array
                      revision:
                        type: string
                      undone:
                        description: It was replaced by a return to an earlier revision.
                        type: boolean
                    required:
                    - fingerprint
                    - pins
                    - revision
                    type: object
                  settledPod:
                    description: The last pod settings that became ready on every healthy node.
                    nullable: true
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      anyUser:
                        description: The pod names no user, so it gets the image's or one that the cluster assigns, as OpenShift does.
                        type: boolean
                      azureIdentity:
                        type: boolean
                      credentialSecrets:
                        description: DaemonSet only, like the fields after it. The agent gives a static pod its credentials as files.
                        items:
                          type: string
                        type: array
                      formerSecrets:
                        description: Those that only the settled revision names. The user may already have deleted them.
                        items:
                          type: string
                        type: array
                      hostPort:
                        description: StaticPod only.
                        format: int32
                        nullable: true
                        type: integer
                      image:
                        type: string
                      imagePullPolicy:
                        nullable: true
                        type: string
                      imagePullSecrets:
                        items:
                          type: string
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                      mode:
                        enum:
                        - DaemonSet
                        - StaticPod
                        type: string
                      priorityClassName:
                        nullable: true
                        type: string
                      resources:
                        properties:
                          limits:
                            description: The most that each pod may use.
                            properties:
                              cpu:
                                description: A number of cores, such as 2 or 500m.
                                maxLength: 32
                                nullable: true
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                                  rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                              memory:
                                description: An amount of memory, such as 512Mi.
                                maxLength: 32
                                nullable: true
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                                  rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                            type: object
                          requests:
                            description: |-
                              What a node must have free to get a replica. Each request defaults to its limit, or else to 100m of
                              CPU and 64Mi of memory.
                            properties:
                              cpu:
                                description: A number of cores, such as 2 or 500m.
                                maxLength: 32
                                nullable: true
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                                  rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                              memory:
                                description: An amount of memory, such as 512Mi.
                                maxLength: 32
                                nullable: true
                                x-kubernetes-int-or-string: true
                                x-kubernetes-validations:
                                - message: write a quantity such as 500m or 2 for CPU, and 512Mi or 2Gi for memory
                                  rule: 'type(self) == int ? self >= 0 : self.matches(''^([0-9]+|[0-9]*[.][0-9]+)([mkMGT]|[KMGT]i)?$'')'
                            type: object
                        type: object
                        x-kubernetes-validations:
                        - message: requests.cpu may not be more than limits.cpu
                          rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.cpu) || !has(self.limits.cpu) || !isQuantity(string(self.requests.cpu)) || !isQuantity(string(self.limits.cpu)) || !quantity(string(self.requests.cpu)).isGreaterThan(quantity(string(self.limits.cpu)))'
                        - message: requests.memory may not be more than limits.memory
                          rule: '!has(self.requests) || !has(self.limits) || !has(self.requests.memory) || !has(self.limits.memory) || !isQuantity(string(self.requests.memory)) || !isQuantity(string(self.limits.memory)) || !quantity(string(self.requests.memory)).isGreaterThan(quantity(string(self.limits.memory)))'
                        - message: limits.memory is below 8Mi; write mebibytes as 512Mi, since 512m and 512 count bytes
                          rule: '!has(self.limits) || !has(self.limits.memory) || !isQuantity(string(self.limits.memory)) || !quantity(string(self.limits.memory)).isLessThan(quantity(''8Mi''))'
                      serviceAccount:
                        nullable: true
                        type: string
                      tlsSecret:
                        nullable: true
                        type: string
                      tokenSecret:
                        nullable: true
                        type: string
                      tolerations:
                        items:
                          description: The pod this Toleration is attached to tolerates any taint that matches the triple <key,value,effect> using the matching operator <operator>.
                          properties:
                            effect:
                              description: Effect indicates the taint effect to match. Empty means match all taint effects. When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                              type: string
                            key:
                              description: Key is the taint key that the toleration applies to. Empty means match all taint keys. If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                              type: string
                            operator:
                              description: Operator represents a key's relationship to the value. Valid operators are Exists and Equal. Defaults to Equal. Exists is equivalent to wildcard for value, so that a pod can tolerate all taints of a particular category.
                              type: string
                            tolerationSeconds:
                              description: TolerationSeconds represents the period of time the toleration (which must be of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default, it is not set, which means tolerate the taint forever (do not evict). Zero and negative values will be treated as 0 (evict immediately) by the system.
                              format: int64
                              type: integer
                            value:
                              description: Value is the taint value the toleration matches to. If the operator is Exists, the value should be empty, otherwise just a regular string.
                              type: string
                          type: object
                        type: array
                    required:
                    - image
                    - mode
                    type: object
                  trial:
                    description: The wanted revision, until it is settled.
                    nullable: true
                    properties:
                      canary:
                        description: The node that tries it first.
                        nullable: true
                        properties:
                          node:
                            type: string
                          since:
                            description: MicroTime is version of Time with microsecond level precision.
                            format: date-time
                            type: string
                        required:
                        - node
                        - since
                        type: object
                      canaryPassed:
                        type: boolean
                      earlierCrash:
                        description: The crash that stalled this revision before, while it is tried again.
                        nullable: true
                        properties:
                          attempt:
                            description: A fingerprint of the settings that bear on this failure.
                            type: string
                          cause:
                            description: 'Why something is as it is: a word to match on, and a sentence for people.'
                            properties:
                              message:
                                type: string
                              reason:
                                type: string
                            required:
                            - message
                            - reason
                            type: object
                          memoryLimit:
                            description: The memory limit under which the server crashed, in bytes.
                            format: int64
                            nullable: true
                            type: integer
                          needsSecondReplica:
                            description: The revision might fit with the old one unloaded, if another replica served meanwhile.
                            type: boolean
                          since:
                            description: MicroTime is version of Time with microsecond level precision.
                            format: date-time
                            type: string
                        required:
                        - attempt
                        - cause
                        - since
                        type: object
                      heldSince:
                        description: When the current stage was finished, while it holds.
                        format: date-time
                        nullable: true
                        type: string
                      passedOver:
                        description: Nodes that could not be the canary, through no fault of the revision.
                        items:
                          type: string
                        type: array
                      pins:
                        description: Empty until a node has fetched the revision.
                        items:
                          description: What the canary found at a model's address.
                          properties:
                            baseline:
                              description: What a model's callers rely on.
                              nullable: true
                              properties:
                                answeredWarmUp:
                                  description: Whether the model answered the made-up inputs of its warm-up.
                                  type: boolean
                                inputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                outputs:
                                  items:
                                    properties:
                                      datatype:
                                        type: string
                                      labels:
                                        description: A digest of the column labels.
                                        nullable: true
                                        type: string
                                      name:
                                        type: string
                                      quantization:
                                        nullable: true
                                        type: string
                                      shape:
                                        type: string
                                    required:
                                    - datatype
                                    - name
                                    - shape
                                    type: object
                                  type: array
                                unlistedInputs:
                                  description: The inputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                                unlistedOutputs:
                                  description: The outputs for which the list had no room.
                                  nullable: true
                                  properties:
                                    count:
                                      format: uint32
                                      minimum: 0.0
                                      type: integer
                                    digest:
                                      description: A digest of their summaries, in the order of their names.
                                      type: string
                                  required:
                                  - count
                                  - digest
                                  type: object
                              type: object
                            checkSha256:
                              nullable: true
                              type: string
                            entry:
                              description: A fingerprint of the model's entry in the spec and of modelet.dev/reload. The pin holds while both stay.
                              nullable: true
                              type: string
                            labelsSha256:
                              nullable: true
                              type: string
                            layoutSha256:
                              nullable: true
                              type: string
                            name:
                              type: string
                            sha256:
                              type: string
                            sourceVersion:
                              nullable: true
                              type: string
                            stateful:
                              type: boolean
                          required:
                          - name
                          - sha256
                          type: object
                        type: array
                      progress:
                        description: The last step forward, from which rollout.deadline is counted.
                        nullable: true
                        properties:
                          at:
                            description: MicroTime is version of Time with microsecond level precision.
                            format: date-time
                            type: string
                          replicas:
                            description: How many replicas served the candidate then.
                            format: uint32
                            minimum: 0.0
                            type: integer
                        required:
                        - at
                        - replicas
                        type: object
                      revision:
                        type: string
                      stage:
                        description: The stage that it has reached, from 0. The one after the last in the spec is every other node.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      stall:
                        description: A failure that holds until something changes that could mend it.
                        nullable: true
                        properties:
                          attempt:
                            description: A fingerprint of the settings that bear on this failure.
                            type: string
                          cause:
                            description: 'Why something is as it is: a word to match on, and a sentence for people.'
                            properties:
                              message:
                                type: string
                              reason:
                                type: string
                            required:
                            - message
                            - reason
                            type: object
                          memoryLimit:
                            description: The memory limit under which the server crashed, in bytes.
                            format: int64
                            nullable: true
                            type: integer
                          needsSecondReplica:
                            description: The revision might fit with the old one unloaded, if another replica served meanwhile.
                            type: boolean
                          since:
                            description: MicroTime is version of Time with microsecond level precision.
                            format: date-time
                            type: string
                        required:
                        - attempt
                        - cause
                        - since
                        type: object
                    required:
                    - revision
                    type: object
                  turn:
                    description: The one replica that is out of traffic to swap its models.
                    nullable: true
                    properties:
                      node:
                        type: string
                      since:
                        description: MicroTime is version of Time with microsecond level precision.
                        format: date-time
                        type: string
                    required:
                    - node
                    - since
                    type: object
                  unloadFirst:
                    description: True once memory has proved too small to hold the old and the new revision together.
                    type: boolean
                type: object
              selector:
                description: Selects the pods that are in traffic, for autoscalers.
                type: string
              servingRevision:
                description: The last revision that reached every healthy replica.
                nullable: true
                type: string
              updatedReplicas:
                default: 0
                description: How many healthy replicas have both the models and the pod that the spec asks for.
                format: int32
                type: integer
              wantedImage:
                description: The image that the servers should run. It changes when an upgraded operator takes over.
                nullable: true
                type: string
              wantedReplicas:
                default: 0
                description: How many replicas the spec asks for.
                format: int32
                type: integer
              wantedRevision:
                description: The revision that the spec asks for.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ModelServer
        type: object
        x-kubernetes-validations:
        - message: 'the name becomes a Service''s: write up to 63 lower-case letters, digits and ''-'', starting with a letter'
          rule: self.metadata.name.matches('^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
