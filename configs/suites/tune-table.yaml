title: "Your own table, with each method's learning rate chosen on validation rows"
base:
  extends: table
  data: {val_fraction: 0.2}
  federation: {rounds: 20, score_every: 5}
grid:
  - {method: [gaussian]}
  - {method: [linear], optim.lr: [0.03, 0.1, 0.3, 1]}
  - {method: [fedmvp], optim.lr: [0.0003, 0.001, 0.003]}
tune: [optim.lr]
