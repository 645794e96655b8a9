title: "Text and visual prompts on ten classes of Office-31, with SigLIP"
base: {extends: office31-prompts}
grid:
  method: [zeroshot, lpt, vpt, vlpt]
