# The first 20 CUB classes, half the rows incomplete; no GPU needed
data: {name: cub200, root: data/cub200, split: official, classes: 20}
missing: {ratio: 0.5}
completion:
  image: {name: retrieval}
  text: {name: blip, interview: paper, caption_model: null}
federation: {clients: 5, rounds: 10, local_epochs: 2}
method: {name: fedmvp}
optim: {batch_size: 16}
