# The stage graph. Each stage writes one folder under out/. `code.yaml` holds a digest of each stage's code.

stages:
  ingest:
    foreach: [train, val, examples, captions, images, vocabulary]
    do:
      cmd: owd-stage ingest ${item}
      deps: ["data/${item}"]
      params: [ingest, code.yaml: [ingest]]
      outs: ["out/ingest/${item}"]

  split:
    cmd: owd-stage split
    deps:
      - out/ingest/train
      - out/ingest/captions
      - out/ingest/images
      - out/ingest/vocabulary
      - out/ingest/val/hashes.txt # all that training ever learns of `val`
    params: [split, code.yaml: [split]]
    outs: [out/split]

  caption:
    foreach: &photos
      training: out/split
      examples: out/ingest/examples
      val: out/ingest/val
    do:
      cmd: owd-stage caption ${key}
      deps: ["${item}"]
      params: [precision, caption, embedder, code.yaml: [caption]]
      outs: ["out/caption/${key}"]

  embed:
    foreach: *photos
    do:
      cmd: owd-stage embed ${key}
      deps: ["${item}", "out/caption/${key}"]
      params: [precision, patches, embedder, proposals.pretrained, proposals.keep, code.yaml: [embed]]
      outs: ["out/embed/${key}"]

  align:
    cmd: owd-stage align
    deps: [out/split, out/caption/training, out/embed/training]
    params: [seed, precision, patches, embedder, align, code.yaml: [align]]
    outs: [out/align]

  propose:
    cmd: owd-stage propose
    deps: [out/split, out/embed/training, out/align]
    params: [seed, precision, patches, propose, train.flips, code.yaml: [propose]]
    outs: [out/propose]

  mine:
    cmd: owd-stage mine
    deps: [out/split, out/caption/training, out/embed/training, out/align, out/propose]
    params: [precision, patches, embedder, proposals, mine, code.yaml: [mine]]
    outs: [out/mine]

  index:
    cmd: owd-stage index
    deps: [out/split, out/embed/training, out/align, out/mine]
    params: [precision, patches, embedder, memory, code.yaml: [index]]
    outs: [out/index]

  train:
    cmd: owd-stage train
    deps: [out/split, out/embed/training, out/align, out/propose, out/mine, out/index]
    params: [seed, precision, patches, memory, train, code.yaml: [train]]
    outs: [out/train]

  package:
    cmd: owd-stage package
    deps:
      - out/split
      - out/ingest/examples
      - out/ingest/val
      - out/embed/training
      - out/embed/examples
      - out/align
      - out/mine
      - out/index
      - out/train
    params: [precision, caption, patches, embedder, proposals, align.words, memory, train, predict,
             code.yaml: [package]]
    outs: [out/package]

  predict:
    cmd: owd-stage predict
    deps: [out/ingest/val, out/caption/val, out/embed/val, out/package]
    params: [predict, evaluate.protocol, code.yaml: [predict]]
    outs: [out/predict]

  evaluate:
    cmd: owd-stage evaluate
    deps: [out/split, out/ingest/examples, out/ingest/val, out/mine, out/predict]
    params: [seed, proposals.pretrained, train.pretrained, evaluate, code.yaml: [evaluate]]
    outs: [out/evaluate]

metrics:
  - out/evaluate/metrics.json
