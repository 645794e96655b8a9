title: "FedMVP on 20 CUB classes, by completion choice and missing ratio"
base: {extends: cub200-small, federation: {score_every: 10}}
grid:
  - completion:
      drop: {completion: {image: drop, text: drop}}
      placeholder: {completion: {image: placeholder, text: placeholder}}
      retrieval: {completion: {image: retrieval, text: retrieval}}
      blip: {completion: {image: retrieval, text: blip}}
    missing.ratio: [0.3, 0.5, 0.8]
    seed: [0, 1, 2]
  - completion:
      no gaps: {missing: {ratio: 0}, completion: {image: drop, text: drop}}
    seed: [0, 1, 2]
report: {reference: placeholder}
