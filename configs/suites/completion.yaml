title: "Every method by every completion choice, on identical gaps"
base:
  data: {name: cub200}
  missing: {ratio: 0.5}
grid:
  completion:
    drop: {completion: {image: drop, text: drop}}
    placeholder: {completion: {image: placeholder, text: placeholder}}
    retrieval: {completion: {image: retrieval, text: retrieval}}
    generated: {completion: {image: diffusion, text: blip}}
  method:
    [gaussian, linear, fedprime, fedmultimodal, pmcmfl,
     fedmvp, fedvit, fedbert, fedclip, fedvilt, mmfed, missing_prompts, prompt_tuning, prefix_tuning, lora,
     zeroshot, promptfl, cocoop, plot, proda, prograd, promptsrc, kgcoop, fedotp, lpt, vpt, vlpt,
     fedtpg, bpl, maple, fedpgp, promptfolio]
  seed: [0, 1, 2]
report: {reference: fedmvp}
