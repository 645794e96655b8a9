title: "Clients that wholly lack a modality, scored on complete rows"
base:
  extends: missing-modality
  missing: {ratio: 0, test_ratio: 0}
  federation: {clients: 10}
grid:
  method: [gaussian, linear, fedmvp, fedmultimodal, pmcmfl, missing_prompts, fedprime]
  data.name: [mmimdb, upmc_food101, crisismmd]
  clients:
    eight without texts: {missing: {image_only_clients: 8}}
    eight without images: {missing: {text_only_clients: 8}}
    four of each: {missing: {image_only_clients: 4, text_only_clients: 4}}
  seed: [0, 1, 2]
report: {reference: linear}
