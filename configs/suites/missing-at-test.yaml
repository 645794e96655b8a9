title: "45 CUB classes, by the share of test rows that lack a modality"
base: {extends: cub200-hard}
grid:
  method: [gaussian, linear, fedmvp]
  missing.test_ratio: [0, 0.3, 0.6, 0.9]
  seed: [0, 1, 2]
report: {reference: linear}
