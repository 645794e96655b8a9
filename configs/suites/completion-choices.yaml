title: "45 CUB classes with gaps in training and test rows, by completion choice"
base: {extends: cub200-hard, missing: {test_ratio: 0.3}}
grid:
  completion:
    drop: {completion: {image: drop, text: drop}}
    placeholder: {completion: {image: placeholder, text: placeholder}}
    retrieval: {completion: {image: retrieval, text: retrieval}}
    blip: {completion: {image: placeholder, text: {name: blip, caption_model: null}}}
  method: [gaussian, fedmvp]
  seed: [0, 1, 2]
report: {rows: completion, reference: placeholder}
