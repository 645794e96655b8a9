title: "Prompts for missing modalities on a frozen CLIP, on four kinds of flower"
# With 24 test rows and an untuned rate, this only shows that the two prompted methods learn on a real CLIP.
base:
  data: {name: flowers102, split: coop, classes: 4, shots: 8}
  missing: {ratio: 0.7, test_ratio: 0.7}
  encoders: {clip: &clip timm/vit_base_patch32_clip_224.openai}
  federation: {clients: 2, rounds: 6, score_every: 6}
  optim: {optimizer: adamw, lr: 0.0002, batch_size: 8, schedule: constant}
grid:
  method:
    fedprime: {method: {name: fedprime, backbone: clip}}
    missing_prompts: {method: {name: missing_prompts, backbone: clip}}
    gaussian: {method: gaussian, encoders: {image: *clip, text: *clip}, completion: {stand_ins: false}}
