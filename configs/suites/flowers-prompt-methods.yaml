title: "Every prompt method on ten kinds of flower, with CLIP ViT-B/32"
# One seed and 159 test rows show that a method learns, but cannot rank the methods.
base:  # each method keeps its own options, optimiser and rate
  data: {name: flowers102, split: coop, classes: 10, shots: 4, val_shots: 0}
  encoders: {clip: timm/vit_base_patch32_clip_224.openai}
  federation: {clients: 2, rounds: 15, score_every: 15}
  optim: {batch_size: 4}
grid:
  method:
    [zeroshot, bpl, promptfl, cocoop, plot, proda, prograd, promptsrc, kgcoop, fedotp, lpt, vpt, vlpt, fedtpg, maple,
     fedpgp, promptfolio]
