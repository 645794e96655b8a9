# What the FedMVP paper has in place of our defaults, for FedMVP and its baselines; set data.name
data: {name: null}
per_method:
  fedvit: &pooler
    encoders: {image: google/vit-base-patch16-224, text: google-bert/bert-base-uncased, pooling: pooler}
  fedbert: *pooler
  fedvilt: &by_rows {<<: *pooler, federation: {by_modality: false}}
  fedclip: {<<: *by_rows, logit_scale: 1}
  mmfed: *by_rows
  prompt_tuning: *by_rows
  prefix_tuning: *by_rows
  lora: *by_rows
  fedmvp:
    <<: *by_rows
    common_width: 256
    latent_width: 512
    logit_scale: 1  # this and the next three switch our additions off
    shortcut: 0
    summary_dropout: 0
    single_weight: 0
    missing: {dropout: 0}
    optim: {lr: 2.0e-4, batch_size: 64}
