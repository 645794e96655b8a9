title: "FedMVP Table 6 on Flowers, with smaller encoders, masked gaps and a short schedule"
# This is the paper's task but not its recipe, so higher scores here do not confirm its figures. gaussian does as
# well, which suggests that the frozen features decide the score. The suite fedmvp-table6 has the paper's schedule.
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
