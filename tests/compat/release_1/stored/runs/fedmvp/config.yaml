# Written by fedmm: every setting of this run.
format: 1
seed: 0
output: /fixtures/stored/runs/fedmvp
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
    name: retrieval
  text:
    name: blip
    vqa_model: /fixtures/stored/models/vqa
    caption_model: null
    questions: null
    template: null
    batch_size: 4
    retries: 2
  agreement:
    model: /fixtures/stored/models/clip
    threshold: null
encoders:
  image: /fixtures/stored/models/vit
  text: /fixtures/stored/models/bert
  vilt: /fixtures/stored/models/vilt
  clip: /fixtures/stored/models/clip
  views: 2
  augmentation: fedmvp
  grid: 1
partition:
  name: column
federation:
  clients: 10
  participation: 1.0
  rounds: 2
  local_epochs: 1
  score_every: 1
  directions: false
aggregator:
  name: cka
  probe: null
  probe_size: 4
scenario:
  name: global
method:
  name: fedmvp
  joint_input: tokens
  mcm_weight: 0.01
  ram_weight: 0.5
  temperature: 0.1
  common_width: 4
  latent_width: 8
optim:
  optimizer: sgd
  lr: 0.01
  batch_size: 5
  accumulation: 1
  weight_decay: 0.01
  momentum: 0.9
  schedule:
    name: warmup_cosine
    warmup: 0.05
    hold: 0.15
precision: fp32
speed:
  together: 1
trackers: []
