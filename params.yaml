# Everything that changes a result. Edit it, or use `owd run --set KEY=VALUE`.
# A model is a Hugging Face name or a local folder, then @ and its revision. `owd run` pins one that has none.

seed: 0
precision: bf16 # or fp32; `owd init` picks bf16 where the processor has it

ingest:
  max_bad_share: 0.2 # stop when more than this share of a source's images cannot be read

split:
  held_back: 0.1 # share of the boxed photos kept out of all learning, to choose thresholds on

caption:
  model: null # an image-text-to-text model, MODEL@URL of an endpoint or a classifier; null: the teacher
  max_names: 20 # candidate names per image

patches:
  model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056 # DINOv2, DINOv3 or a ResNet
  cells: 1036 # patches per image, whatever its shape; raise it for small objects

embedder:
  model: timm/ViT-B-16-SigLIP2@eee10eff6dd8cabae2d7f379d4e8cfcd352030aa # an open_clip or a sentence model
  cells: 256 # patches per image for a SigLIP model, which is then the teacher; 0: no teacher

proposals:
  pretrained: facebook/detr-resnet-50@1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b # DETR, OWLv2 or null
  selective_search: auto # auto: only with neither training boxes nor a pretrained proposer
  keep: 50 # per image and source

align:
  words: null # a text model for word vectors, such as google-bert/bert-base-uncased; null: the embedder
  cells: 64 # spatial dropout: grid cells kept per image and step
  max_words: 1000 # the commonest words of the captions, besides the classes: each costs the embedder a pass
  distillation: 2.0 # the weight of the loss that keeps V2L near the teacher
  mlm_itm: false # also train the fusion encoder, by masked language modelling and image-text matching
  steps: 300 # a stage trains for this many steps or this many epochs, whichever is longer
  epochs: 5
  batch_size: 64
  learning_rate: 0.03

propose:
  steps: 600
  epochs: 3
  batch_size: 8
  learning_rate: 0.008

mine:
  enabled: true
  matcher: null # a BLIP image-text matching model for Grad-CAM; null: the model that `align` trained
  attention: grounding # which of that model's attentions; fusion needs align.mlm_itm; none: no activation maps
  target_precision: 0.8 # the threshold is the lowest that reaches this on the held-back slice
  min_yield: 0.5 # and is lowered for a class, down to 0.3, until this share of its mentions gets a box
  threshold: null # a fixed confidence instead
  further_instances: true # look for more than one box per mention
  unmentioned: 8 # classes per photo that the teacher may suggest besides those that captions name

memory:
  uri: null # a Milvus server, with its token in OWD_MILVUS_TOKEN; null: Milvus Lite
  enabled: true
  pseudo_labels: true # remember mined boxes as well as true ones
  phrase_weight: 1.0
  scene_weight: 0.3
  image_weight: 0.01
  neighbours: 12 # entries per prototype
  temperature: 0.07
  shortlist: 1024 # entries per class fetched from Milvus, then ranked per image
  anchors: 4 # per class and image, at most
  prompts: 40 # per image, at most: the strongest anchors of all classes
  sparse: true # prompts read the features at the anchor
  dense: true # prompts read the window around it, weighted by the heat map
  label_constraint: true # a prompt can only detect the class that it came from

train:
  pretrained: null # an LLMDet or MM-Grounding-DINO model to fine-tune; null: the region detector
  background_weight: 0.2
  flips: both # or horizontal, or none; `propose` follows it too
  processes: 1 # torchrun processes that share each batch, one per GPU
  steps: 700
  epochs: 3
  batch_size: 8
  learning_rate: 0.006

predict:
  max_detections: 300 # per image
  open_ended: true # also evaluate with names from the captioner

evaluate:
  protocol: auto # coco, lvis or lvis-fixed; auto: lvis where `val` has federated labels, else coco
  official: false # score with the pycocotools and lvis packages, for figures that will be published
  novel: null # the novel classes: a list, or a file of names; null: those with no training box
  resamples: 200 # bootstrap draws for the intervals

promote:
  tolerance: 0.01 # AP that a new version may lose, overall or on rare classes, and still become champion
