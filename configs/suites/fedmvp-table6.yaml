title: "FedMVP Table 6: lost images against lost texts"
base: {extends: fedmvp-cub200}
grid:
  data: [{name: cub200, split: fedmvp}, {name: flowers102, split: fedmvp}]
  missing.ratio: [0.3, 0.5, 0.8]
  missing.image_share: [0.3, 0.5, 0.7]
report: {rows: missing.image_share, reference: "0.5"}
