# Written by fedmm: every setting of this run.
format: 1
seed: 0
output: /fixtures/stored/suite/method=gaussian,seed=0
cache_dir: /fixtures/stored/cache
data:
  columns:
    image: image
    text: text
    label: label
    client: client
    split: split
    group: null
  encoding: utf-8
  sheet: null
  bad_images: error
  name: table
  split: official
  test_fraction: null
  val_fraction: null
  classes: null
  only: null
  class_names: null
  shots: null
  shots_per_client: null
  val_shots: null
  metric: null
  legacy: false
  root: /fixtures/stored/table/rows.csv
  exact_names: false
  template: a photo of a {}.
  label_separator: null
missing:
  ratio: 0.0
  image_share: 0.5
  test_ratio: 0.0
  test_image_share: null
  client_ratios: []
  image_only_clients: 0
  text_only_clients: 0
  dropout: 0.0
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
  vilt: dandelin/vilt-b32-mlm
  clip: /fixtures/stored/models/clip
  pooling: null
  views: 1
  augmentation: fedmvp
  grid: 1
  precision: fp32
partition:
  name: column
federation:
  clients: 10
  participation: 1.0
  rounds: 2
  local_epochs: 1
  score_every: 1
  by_modality: null
  directions: false
aggregator:
  name: fedavg
  weights: rows
scenario:
  name: global
method:
  name: gaussian
  calibration: rows
  shrinkage: null
  priors: counts
  zero_shot: false
optim:
  optimizer: adamw
  lr: 0.001
  batch_size: 64
  accumulation: 1
  weight_decay: 0.0
  momentum: 0.0
  class_weights: null
  schedule:
    name: constant
privacy:
  epsilon: null
  delta: 1.0e-05
  unit: row
  noise: null
  clip: 1.0
  min_rows: null
calibrate: true
precision: fp32
speed:
  together: 1
trackers: []
