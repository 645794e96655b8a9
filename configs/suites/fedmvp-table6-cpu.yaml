title: "FedMVP Table 6 on Flowers, with smaller encoders, masked gaps and a short schedule"
base:
  seed: 5481
  data: {name: flowers102, split: fedmvp}
  missing: {image_share: 0.5}
  encoders: {image: timm/vit_base_patch32_clip_224.openai, text: sentence-transformers/all-MiniLM-L6-v2}
  federation: {clients: 10, participation: 0.7, rounds: 20, score_every: 5}
grid:
  method:
    fedmvp: {method: {name: fedmvp, joint_input: tokens}, aggregator: cka}
    gaussian: {method: gaussian, federation: {participation: 1}, completion: {stand_ins: false}}
  missing.ratio: [0.3, 0.5, 0.8]
