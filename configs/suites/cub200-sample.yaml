title: "Ten CUB classes by missing ratio"
base:
  data: {name: cub200, classes: 10, shots: 8}
  encoders: {clip: google/siglip-base-patch16-224}
  federation: {clients: 2, rounds: 4, score_every: 4}
  optim: {batch_size: 8}
grid:
  method:
    fedmvp: {method: fedmvp, federation: {local_epochs: 2}}
    fedmvp dropping rows: {method: fedmvp, federation: {local_epochs: 2}, completion: {image: drop, text: drop}}
    lora on BERT: {method: {name: lora, towers: text}}
    zeroshot: {method: zeroshot}
  missing.ratio: [0.3, 0.8]
  seed: [0, 1, 2]
