# 45 CUB classes of four rows each, 70% of them incomplete; hard enough to tell methods apart
data: {name: cub200, root: data/cub200, split: official, classes: 45, shots: 4}
missing: {ratio: 0.7}
encoders:
  image: facebook/dinov2-small
  text: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
federation: {clients: 3, rounds: 20, local_epochs: 2, score_every: 20}
method: {name: gaussian}
