title: "FLIP Table 10: cost and accuracy by number of prompts (and Figure 3)"
base: {extends: flip, data: {name: caltech101}}
grid:
  - {method: [zeroshot], seed: [0, 1, 2]}
  - method: [promptfl, fedotp, cocoop, plot, prograd, promptsrc, kgcoop]
    method.prompts: [1, 2, 4]
    seed: [0, 1, 2]
  - method: [proda]
    method.prompts:  # FLIP counts ProDA's prompts in pairs, as it does FedOTP's
      "1": {method: {prompts: 2}}
      "2": {method: {prompts: 4, vary_position: false}}
      "4": {method: {prompts: 8, vary_position: false}}
    seed: [0, 1, 2]
