# Where stages run. None of it is versioned with a model: `processes`, which changes results, must equal the
# parameter train.processes.
version: 1

context: null # a kubeconfig context; null: the cluster that owd itself runs in
kubeconfig: null # the file that holds it, relative to this one; null: $KUBECONFIG or ~/.kube/config
namespace: owd

image: owd:0.1.0 # built from infra/Dockerfile, with the same code as the driver
image_pull_secrets: []
service_account: owd-stage

# The workspace must be on one of these, at the same path for the driver and the pods.
volumes:
  - mount: /shared
    source: {persistentVolumeClaim: {claimName: owd-shared}} # any source that a pod's volume can have

env:
  HF_HOME: /shared/models # so that each model is downloaded once
secrets: [] # Secrets whose keys become variables, such as HF_TOKEN and OWD_MILVUS_TOKEN

retries: 2 # of a pod that crashes; evictions do not count
start_timeout: 900 # seconds for a pod to start, which must cover a new node and the image's download

defaults: # per pod; a stage replaces any of them
  cpu: 2
  memory: 8Gi
  gpus: 0
  node_selector: {}
  tolerations: []

stages:
  caption: &gpu
    cpu: 6
    memory: 24Gi
    gpus: 1
    shards: 2 # pods that share the photos; for caption, embed, mine and predict
    tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
  embed: *gpu
  mine: *gpu
  predict: *gpu
  align: &one-gpu {<<: *gpu, shards: 1}
  propose: *one-gpu
  index: *one-gpu
  package: *one-gpu
  train: {<<: *one-gpu, memory: 48Gi, gpus: 1, processes: 1} # torchrun: one process per GPU
