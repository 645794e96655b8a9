title: "FedMVP without its losses"
base: {extends: fedmvp-cub200}
grid:
  data: [{name: cub200, split: fedmvp}, {name: flowers102, split: fedmvp}]
  missing.ratio: [0.3, 0.5, 0.8]
  losses:
    both: {}
    no MCM: {method: {mcm_weight: 0}}
    no RAM: {method: {ram_weight: 0}}
    neither: {method: {mcm_weight: 0, ram_weight: 0}}
report: {rows: losses}
