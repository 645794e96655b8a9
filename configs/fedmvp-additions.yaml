# fedmvp-paper with our additions, which FedMVP and its baselines need on public encoders; set data.name
extends: fedmvp-paper
per_method:
  # Captions differ so little after BERT's pooler that gradient steps seldom learn from it.
  fedbert: &mean_token {encoders: {pooling: own}}
  prompt_tuning: *mean_token
  prefix_tuning: *mean_token
  lora: *mean_token
  fedclip: {<<: *mean_token, logit_scale: 25}
  fedmvp:
    <<: *mean_token
    shortcut: 20  # without it, no prediction reads the ViT
    logit_scale: 25
    summary_dropout: 0.5
    single_weight: 1
    missing: {dropout: 0.5}
