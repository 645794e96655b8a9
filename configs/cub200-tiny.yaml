# Four CUB classes, few enough rows to fine-tune any method on a CPU
data: {name: cub200, root: data/cub200, split: official, classes: 4, shots: 8}
missing: {ratio: 0.25}
federation: {clients: 2, rounds: 6, score_every: 6}
optim: {batch_size: 4}
