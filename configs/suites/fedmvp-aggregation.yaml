title: "FedMVP with and without CKA aggregation"
base: {extends: fedmvp-cub200}
grid:
  data: [{name: cub200, split: fedmvp}, {name: flowers102, split: fedmvp}]
  missing.ratio: [0.3, 0.5, 0.8]
  partition: [iid, shards]
  aggregator: [cka, fedavg]
report: {rows: aggregator}
