cache_dir: /fixtures/stored/cache
encoders: {image: /fixtures/stored/models/vit, text: /fixtures/stored/models/bert, clip: /fixtures/stored/models/clip, grid: 1}
trackers: []
data: {name: table, root: /fixtures/stored/table/rows.csv}
partition: column
federation: {rounds: 4}
speed: {together: 1}
