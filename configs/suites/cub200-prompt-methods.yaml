title: "Prompt methods on ten look-alike CUB classes, with SigLIP"
base: {extends: cub200-prompts, per_method: {bpl: {samples: 2}}}
grid:
  - method: [zeroshot, promptfl, kgcoop, prograd, proda, promptsrc, lpt, vpt, vlpt, fedtpg, bpl, maple, fedpgp, promptfolio]
  - method:
      cocoop: {method: cocoop, federation: {rounds: 2}}
