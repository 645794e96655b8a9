title: "FLIP Table 5: shots on Tiny-ImageNet (and Figure 2)"
base: {extends: flip-few-shot, data: {name: tiny_imagenet}}
grid:
  data.shots_per_client: [1, 2, 4, 8, 16]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
