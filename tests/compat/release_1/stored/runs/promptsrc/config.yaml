# Written by fedmm: every setting of this run.
format: 1
seed: 0
output: /fixtures/stored/runs/promptsrc
cache_dir: /fixtures/stored/cache
data:
  columns:
    image: image
    text: text
    label: label
    client: client
    split: split
  encoding: utf-8
  sheet: null
  bad_images: error
  name: table
  split: official
  test_fraction: null
  val_fraction: null
  classes: null
  only: null
  shots: null
  shots_per_client: null
  template: a photo of a {}.
  root: /fixtures/stored/table/rows.csv
  exact_names: false
missing:
  ratio: 0.0
  image_share: 0.5
  test_ratio: 0.0
  client_ratios: []
  image_only_clients: 0
  text_only_clients: 0
completion:
  image:
    name: placeholder
  text:
    name: placeholder
  agreement:
    model: null
    threshold: null
encoders:
  image: /fixtures/stored/models/vit
  text: /fixtures/stored/models/bert
  vilt: /fixtures/stored/models/vilt
  clip: /fixtures/stored/models/clip
  views: 1
  augmentation: fedmvp
  grid: 1
partition:
  name: column
federation:
  clients: 10
  participation: 1.0
  rounds: 4
  local_epochs: 1
  score_every: 1
  directions: false
aggregator:
  name: fedavgm
  weights: rows
  lr: 1.0
  momentum: 0.9
scenario:
  name: personalised
  model: auto
method:
  name: promptsrc
  prompts: 1
  length: 4
  depth: null
  words: null
  position: end
  image_depth: null
  text_weight: 25.0
  image_weight: 10.0
  average_peak: 0.6
  average_width: 0.6
optim:
  optimizer: sgd
  lr: 0.01
  batch_size: 5
  accumulation: 1
  weight_decay: 0.0001
  momentum: 0.9
  schedule:
    name: cosine
precision: fp32
speed:
  together: 1
trackers: []
