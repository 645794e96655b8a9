title: "FED-PRIME's table: eight-class subsets, 20 clients, 70% of training rows incomplete"
base:
  missing: {ratio: 0.7, test_ratio: 0.7}
  federation: {clients: 20, rounds: 250, score_every: 25}
  optim: {optimizer: sgd, weight_decay: 0, schedule: constant}
grid:
  method: [fedprime, missing_prompts]
  dataset:
    mmimdb: {data: {name: mmimdb, subset: fedprime}, optim: {lr: 0.01, batch_size: 256}}
    food101: {data: {name: upmc_food101, subset: fedprime}, optim: {lr: 0.05, batch_size: 512}}
  trained:
    no texts: {missing: {image_share: 0}}
    no images: {missing: {image_share: 1}}
    both: {missing: {image_share: 0.5}}
  tested:
    as trained: {}
    both: {missing: {test_image_share: 0.5}}
    complete: {missing: {test_ratio: 0}}
    text only: {missing: {test_ratio: 1, test_image_share: 1}}
    image only: {missing: {test_ratio: 1, test_image_share: 0}}
  seed: [0, 1, 2]
report: {reference: missing_prompts}
