title: "FLIP Table 8: feature shift on DomainNet"
base: {extends: flip-feature-shift}
grid:
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
