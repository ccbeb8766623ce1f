# Generated from src/api by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modelreplicas.modelet.dev
spec:
  group: modelet.dev
  names:
    categories:
    - modelet
    kind: ModelReplica
    plural: modelreplicas
    shortNames:
    - mrep
    singular: modelreplica
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.node
      name: Node
      type: string
    - jsonPath: .status.state
      name: State
      type: string
    - jsonPath: .status.inTraffic
      name: Traffic
      type: boolean
    - jsonPath: .status.revision
      name: Revision
      type: string
    - jsonPath: .status.engine
      name: Engine
      type: string
    - jsonPath: .status.reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: One ModelServer on one node. The operator writes it.
        properties:
          spec:
            description: Written by the operator alone.
            properties:
              config:
                description: What to serve. It has no models until a canary has served the first revision.
                properties:
                  attempt:
                    description: Raise this to retry a revision that failed or crashed.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  baselines:
                    additionalProperties:
                      description: What a model's callers rely on.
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
                    description: What the callers of each model rely on, by its name. It wins over what the server remembers.
                    type: object
                  keepInterface:
                    description: Refuse a model whose tensors would break the callers of the one it replaces.
                    type: boolean
                  minContractVersion:
                    description: A server or agent with a lower contract version refuses the whole config.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  models:
                    items:
                      properties:
                        check:
                          description: Recorded inputs and outputs that a model must reproduce before it serves.
                          nullable: true
                          properties:
                            minAgreement:
                              description: The share of rows that must agree, from 0 to 1. Left out, every value must be within the tolerance.
                              format: double
                              nullable: true
                              type: number
                            path:
                              description: An .npz file inside the model's own source.
                              nullable: true
                              type: string
                            sha256:
                              nullable: true
                              type: string
                            tolerance:
                              format: double
                              nullable: true
                              type: number
                            uri:
                              description: An .npz file with an address of its own.
                              nullable: true
                              type: string
                          type: object
                        convolutions:
                          description: The instructions that modelet's own convolutions may use. With none, ONNX Runtime's run in their place.
                          enum:
                          - auto
                          - avx2
                          - none
                          type: string
                        credentials:
                          description: The name of a folder of credentials inside the server's secrets folder.
                          nullable: true
                          type: string
                        engine:
                          enum:
                          - auto
                          - tract
                          - onnxruntime
                          type: string
                        image:
                          description: |-
                            How a picture is prepared and the model's outputs are read. Write only what the model's own files leave
                            out, or should not decide.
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
                          description: A text file with the name of each class, one a line.
                          nullable: true
                          properties:
                            path:
                              description: A file inside the model's own source.
                              nullable: true
                              type: string
                            sha256:
                              nullable: true
                              type: string
                            uri:
                              description: A file with an address of its own.
                              nullable: true
                              type: string
                          type: object
                        layoutSha256:
                          description: The digest of the model's version number, config.pbtxt and labels, where it lies in a numbered folder.
                          nullable: true
                          type: string
                        name:
                          type: string
                        outputs:
                          description: The nodes of a frozen graph to answer with.
                          items:
                            type: string
                          type: array
                        path:
                          description: Which model, where the source holds several.
                          nullable: true
                          type: string
                        plainHttp:
                          description: Let a registry that is not on loopback speak plain HTTP.
                          type: boolean
                        sha256:
                          nullable: true
                          type: string
                        signature:
                          nullable: true
                          type: string
                        sourceVersion:
                          description: The source's immutable version, such as a manifest digest or a commit.
                          nullable: true
                          type: string
                        task:
                          description: With a task, the model takes text or pictures, and its digest covers the files that describe it.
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
                          description: How text is prepared and pooled. Write only what the model's own files leave out, or should not decide.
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
                          type: string
                        workloadIdentity:
                          description: Let the cloud's identity service be asked for credentials.
                          type: boolean
                      required:
                      - name
                      - uri
                      type: object
                    type: array
                  prefetch:
                    description: A later revision to download now, and not to load.
                    nullable: true
                    properties:
                      models:
                        items:
                          properties:
                            check:
                              description: Recorded inputs and outputs that a model must reproduce before it serves.
                              nullable: true
                              properties:
                                minAgreement:
                                  description: The share of rows that must agree, from 0 to 1. Left out, every value must be within the tolerance.
                                  format: double
                                  nullable: true
                                  type: number
                                path:
                                  description: An .npz file inside the model's own source.
                                  nullable: true
                                  type: string
                                sha256:
                                  nullable: true
                                  type: string
                                tolerance:
                                  format: double
                                  nullable: true
                                  type: number
                                uri:
                                  description: An .npz file with an address of its own.
                                  nullable: true
                                  type: string
                              type: object
                            convolutions:
                              description: The instructions that modelet's own convolutions may use. With none, ONNX Runtime's run in their place.
                              enum:
                              - auto
                              - avx2
                              - none
                              type: string
                            credentials:
                              description: The name of a folder of credentials inside the server's secrets folder.
                              nullable: true
                              type: string
                            engine:
                              enum:
                              - auto
                              - tract
                              - onnxruntime
                              type: string
                            image:
                              description: |-
                                How a picture is prepared and the model's outputs are read. Write only what the model's own files leave
                                out, or should not decide.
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
                              description: A text file with the name of each class, one a line.
                              nullable: true
                              properties:
                                path:
                                  description: A file inside the model's own source.
                                  nullable: true
                                  type: string
                                sha256:
                                  nullable: true
                                  type: string
                                uri:
                                  description: A file with an address of its own.
                                  nullable: true
                                  type: string
                              type: object
                            layoutSha256:
                              description: The digest of the model's version number, config.pbtxt and labels, where it lies in a numbered folder.
                              nullable: true
                              type: string
                            name:
                              type: string
                            outputs:
                              description: The nodes of a frozen graph to answer with.
                              items:
                                type: string
                              type: array
                            path:
                              description: Which model, where the source holds several.
                              nullable: true
                              type: string
                            plainHttp:
                              description: Let a registry that is not on loopback speak plain HTTP.
                              type: boolean
                            sha256:
                              nullable: true
                              type: string
                            signature:
                              nullable: true
                              type: string
                            sourceVersion:
                              description: The source's immutable version, such as a manifest digest or a commit.
                              nullable: true
                              type: string
                            task:
                              description: With a task, the model takes text or pictures, and its digest covers the files that describe it.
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
                              description: How text is prepared and pooled. Write only what the model's own files leave out, or should not decide.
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
                              type: string
                            workloadIdentity:
                              description: Let the cloud's identity service be asked for credentials.
                              type: boolean
                          required:
                          - name
                          - uri
                          type: object
                        type: array
                      revision:
                        type: string
                    required:
                    - models
                    - revision
                    type: object
                  probation:
                    description: How long a new revision is watched on live requests, such as `10m`, which is the default.
                    nullable: true
                    type: string
                  replay:
                    description: How a new revision is judged on the requests that the old one lately answered.
                    properties:
                      allowEmptySample:
                        description: Go on even if there is no request to apply these limits to, because another replica has had some.
                        type: boolean
                      maxSlowdown:
                        description: How many times as slow as the old model the new one may be.
                        format: double
                        nullable: true
                        type: number
                      minAgreement:
                        description: The share of those requests on which the new model must agree with the old, from 0 to 1.
                        format: double
                        nullable: true
                        type: number
                      requests:
                        description: How many requests to keep for each model, 64 by default. With 0, none is kept.
                        format: uint32
                        minimum: 0.0
                        nullable: true
                        type: integer
                    type: object
                  revision:
                    description: A name for this set of models, which status repeats.
                    type: string
                  trusted:
                    description: The revision has proved itself before, so it is served with no replay and no probation.
                    type: boolean
                  unloadFirst:
                    description: Drop the old models before loading the new, where memory cannot hold both.
                    type: boolean
                required:
                - models
                type: object
              daemonPod:
                description: Whether the DaemonSet should have a pod here.
                type: boolean
              node:
                type: string
              peers:
                description: The static pod's peers file.
                nullable: true
                properties:
                  readers:
                    description: Keys of the replicas that may fetch from this one.
                    items:
                      type: string
                    type: array
                  revision:
                    description: The revision that `sources` hold. A server that needs it stops waiting for an introduction.
                    type: string
                  sources:
                    description: Replicas to ask before the model's own source.
                    items:
                      properties:
                        address:
                          description: The IP address and port of its status listener.
                          type: string
                        key:
                          type: string
                      required:
                      - address
                      - key
                      type: object
                    type: array
                type: object
              placed:
                description: Whether the node holds a replica. If not, this is only the record of its quarantine.
                type: boolean
              server:
                type: string
              staticPod:
                description: The static pod that the agent should run here.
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
              traffic:
                description: Whether the replica belongs behind the Service.
                type: boolean
            required:
            - config
            - node
            - placed
            - server
            - traffic
            type: object
          status:
            description: |-
              The agent writes `agent`, and the operator writes the rest. No field has a default in the schema,
              because a default would make each of them write the other's fields.
            nullable: true
            properties:
              agent:
                description: What the node's agent made of `spec.staticPod`.
                nullable: true
                properties:
                  contractVersion:
                    description: The agent's contract version, which says what a config may ask of it.
                    format: uint32
                    minimum: 0.0
                    type: integer
                  image:
                    description: The server image that the agent has on its node and will run.
                    type: string
                  podHash:
                    description: The hash of the `spec.staticPod` that this status is about.
                    nullable: true
                    type: string
                  refusal:
                    description: Why that pod does not run, and what to change.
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
                required:
                - image
                type: object
              engine:
                nullable: true
                type: string
              inTraffic:
                description: Whether it has a ready pod behind the Service.
                nullable: true
                type: boolean
              message:
                nullable: true
                type: string
              quarantine:
                description: A node's history of problems. It outlasts the quarantine, so that a relapse is known as one.
                nullable: true
                properties:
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
                  clearSince:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    nullable: true
                    type: string
                  endRequest:
                    description: A fingerprint of the annotation modelet.dev/end-quarantine, as the operator last saw it.
                    nullable: true
                    type: string
                  relapses:
                    format: uint32
                    minimum: 0.0
                    type: integer
                  released:
                    type: boolean
                  since:
                    description: MicroTime is version of Time with microsecond level precision.
                    format: date-time
                    type: string
                  until:
                    description: When the quarantine ends, if the node stays clear.
                    format: date-time
                    nullable: true
                    type: string
                required:
                - cause
                - since
                type: object
              reached:
                description: Whether a probe has ever been answered here. Until then, silence proves nothing.
                type: boolean
              reason:
                nullable: true
                type: string
              revision:
                description: The revision that it serves.
                nullable: true
                type: string
              state:
                enum:
                - Starting
                - Serving
                - Swapping
                - Failing
                - Quarantined
                - Leaving
                - Recovered
                - null
                nullable: true
                type: string
              withoutPodSince:
                description: Since when it has had no pod, though it should have one.
                format: date-time
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: ModelReplica
        type: object
    selectableFields:
    - jsonPath: .spec.node
    served: true
    storage: true
    subresources:
      status: {}
