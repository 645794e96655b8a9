output: /fixtures/stored/suite
base:
  cache_dir: /fixtures/stored/cache
  encoders: {image: /fixtures/stored/models/vit, text: /fixtures/stored/models/bert, clip: /fixtures/stored/models/clip, grid: 1}
  trackers: []
  data: {name: table, root: /fixtures/stored/table/rows.csv}
  partition: column
  federation: {rounds: 2}
  speed: {together: 1}
grid: {method: [gaussian, linear], seed: [0, 1]}
