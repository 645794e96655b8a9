cache_dir: /fixtures/stored/cache
data: {name: table, root: /fixtures/stored/table/rows.csv}
encoders: {image: /fixtures/stored/models/vit, text: /fixtures/stored/models/bert, vilt: /fixtures/stored/models/vilt,
  clip: /fixtures/stored/models/clip, grid: 1}
partition: column
federation: {rounds: 2}
per_method: {fedmvp: {common_width: 4, latent_width: 8}, mmfed: {width: 8}, bpl: {samples: 2}}
optim: {optimizer: sgd, momentum: 0.9, lr: 0.01, batch_size: 5}
speed: {together: 1}
trackers: []
