title: "When completion pays: 30 birds and 30 flowers of four rows each, two thirds of them incomplete"
# benchmarks/make_pools.py makes the pools
base:
  encoders:  # a table's
    image: [facebook/dinov2-small, timm/vit_base_patch32_clip_224.openai]
    text: [sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, timm/vit_base_patch32_clip_224.openai]
  completion: {stand_ins: false}
  federation: {clients: 3, rounds: 20, local_epochs: 2, score_every: 20}
grid:
  - data: &data
      birds: {data: {name: cub200, split: official, classes: 30, shots: 4}}
      flowers: {data: {name: flowers102, split: coop, classes: 30, shots: 4, val_shots: 0}}
    gaps: &gaps
      at random: {missing: {ratio: 0.667}}
      by class: {missing: {classes_without_image: 0.333, classes_without_text: 0.333}}
    method: [fedmvp, gaussian]
    completion:
      drop: {completion: {image: drop, text: drop}}
      masking: {}
      retrieval: {completion: {image: retrieval, text: retrieval}}
      search: {completion: {image: {name: search, pool: data/pools/whole}}}
      search, no such class: {completion: {image: {name: search, pool: data/pools/lacking}}}
      blip: {completion: {text: {name: blip, caption_model: null}}}
    seed: [0, 1, 2]
  - data: *data
    gaps: *gaps
    method: [gaussian]
    completion:
      stand-ins: {completion: {stand_ins: true}}
    seed: [0, 1, 2]
report: {rows: completion, reference: masking, metric: image_only_accuracy}
