# FLIP's standard protocol on ResNet-50; set data.name and method
data: {name: null, shots: 8}
encoders: {clip: timm/resnet50_clip.openai, views: live, augmentation: crop}
partition: {name: dirichlet, alpha: 0.1}
federation: {clients: 10, participation: 1.0, rounds: 50, local_epochs: 1}
method: {name: promptfl}
optim:
  optimizer: sgd
  lr: 0.002
  momentum: 0.9
  weight_decay: 1.0e-4
  batch_size: 16
  schedule: near_constant  # the released code's; the paper says cosine
per_method:  # FLIP's code where it departs from the methods' authors, and theirs where our defaults do
  bpl: {noise_scale: 1.0}
  fedotp: {mass: 1.0, add_pooled: false}
  kgcoop: {anchor_weight: 1.0}
  plot: {prompts: 1, add_pooled: false}
  promptsrc: {depth: 1, image_depth: 0, average_peak: 0.3, average_width: 0.02}
