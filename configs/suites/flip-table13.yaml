title: "FLIP Table 13: personal models, on ViT-B/16"
base: {extends: flip-personalised, encoders: {clip: timm/vit_base_patch16_clip_224.openai}}
grid:
  data:
    [caltech101, dtd, fgvc_aircraft, food101, stanford_cars, {name: flowers102, split: coop}, oxford_pets, ucf101]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
