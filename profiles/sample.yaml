# Laid over params.yaml by `owd init --sample`: the composed scenes are small and easy.
patches:
  cells: 320
embedder:
  cells: 144
align:
  steps: 150
  batch_size: 32
propose:
  steps: 150
train:
  steps: 200
