title: "FLIP Table 9: from ImageNet to shifted test sets"
base: {extends: flip}
grid:
  data: [imagenet_a, imagenet_r, imagenet_sketch]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
