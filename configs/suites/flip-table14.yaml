title: "FLIP Table 14: base and novel classes, on ViT-B/16"
base: {extends: flip-base-to-novel, encoders: {clip: timm/vit_base_patch16_clip_224.openai}}
grid:
  data: [caltech101, fgvc_aircraft, stanford_cars, {name: flowers102, split: coop}]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
