title: "70% of rows incomplete in training and test, by what is missing"
base: {extends: missing-modality}
grid:
  method: [gaussian, linear, fedmvp, fedmultimodal, pmcmfl, missing_prompts, fedprime]
  data.name: [mmimdb, upmc_food101, hateful_memes]
  gaps:
    texts: {missing: {image_share: 0}}
    images: {missing: {image_share: 1}}
    both: {missing: {image_share: 0.5}}
  seed: [0, 1, 2]
report: {reference: linear}
