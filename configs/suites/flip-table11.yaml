title: "FLIP Table 11: cost and accuracy by prompt length (and Figure 3)"
base: {extends: flip, data: {name: caltech101}}
grid:
  - {method: [zeroshot], seed: [0, 1, 2]}
  - method: [promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
    method.length: [4, 8, 16]
    seed: [0, 1, 2]
