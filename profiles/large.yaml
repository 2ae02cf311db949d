# Laid over params.yaml by `owd init --profile large`: the papers' own models, for a GPU.
# The first `owd run` pins each model that has no revision here.
caption:
  model: Qwen/Qwen3-VL-8B-Instruct
  max_names: 30

patches:
  model: facebook/dinov2-large@47b73eefe95e8d44ec3623f8890bd894b6ea2d6c

embedder:
  model: timm/ViT-SO400M-16-SigLIP2-384
  cells: 576

proposals:
  pretrained: google/owlv2-large-patch14-ensemble
  keep: 100

align:
  max_words: 20000

mine:
  matcher: Salesforce/blip-itm-base-flickr

train:
  pretrained: iSEE-Laboratory/llmdet_large
  steps: 1000
  epochs: 1
  batch_size: 8
  learning_rate: 0.00002
