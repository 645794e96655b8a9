title: "Multimodal methods on four CUB classes"
base:
  extends: cub200-tiny
  per_method:  # the baselines are as the FedMVP paper has them
    fedvit: &pooler {encoders: {pooling: pooler}}
    fedbert: *pooler
    fedclip: &by_rows {<<: *pooler, federation: {by_modality: false}}
    mmfed: *by_rows
    prompt_tuning: *by_rows
    prefix_tuning: *by_rows
    lora: *by_rows
grid:
  method: [fedmvp, fedvit, fedbert, fedclip, mmfed, prompt_tuning, prefix_tuning, lora]
