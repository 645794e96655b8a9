# Your own table: the settings that `fedmm train TABLE` takes
data: {name: table, root: data/table.csv}
method: {name: gaussian}
encoders:
  image: facebook/dinov2-small
  text: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
  pooling: own
federation: {clients: 1}
short_run: true  # FedMVP's options, dropout and learning rate for few steps: see docs/fedmvp.md
