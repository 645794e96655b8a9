title: "FLIP Table 12: the global model, on ViT-B/16"
base: {extends: flip, encoders: {clip: timm/vit_base_patch16_clip_224.openai}}
grid:
  data:
    [caltech101, dtd, fgvc_aircraft, food101, stanford_cars, {name: flowers102, split: coop}, oxford_pets, ucf101]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
published:
  source: FLIP's Table 12, which is the best round on test
  test_rows:
    caltech101: 2465
    dtd: 1692
    fgvc_aircraft: 3333
    food101: 30300
    stanford_cars: 8041
    flowers102: 2463
    oxford_pets: 3669
    ucf101: 3783
  accuracy:
    zeroshot: [93.5, 45.0, 24.3, 85.5, 65.6, 68.0, 89.2, 67.5]
    promptfl: [95.5, 59.6, 31.2, 86.8, 70.2, 86.2, 92.4, 77.5]
    fedotp: [95.6, 60.6, 32.4, 86.9, 70.6, 85.6, 92.2, 76.6]
    cocoop: [95.6, 57.7, 31.0, 86.6, 68.5, 81.6, 92.4, 74.5]
    plot: [95.4, 59.6, 31.3, 86.5, 70.1, 85.8, 92.4, 77.5]
    proda: [95.4, 58.6, 31.3, 86.6, 70.8, 84.7, 92.5, 77.0]
    prograd: [95.2, 56.5, 30.0, 87.1, 69.3, 81.3, 92.6, 75.4]
    promptsrc: [94.0, 58.1, 31.4, 86.8, 70.3, 85.3, 92.5, 75.1]
    kgcoop: [95.4, 59.4, 31.6, 86.9, 70.2, 83.7, 92.5, 76.7]
