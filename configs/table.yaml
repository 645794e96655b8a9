# Your own table: what a table gets unless you say otherwise
data: {name: table, root: data/table.csv}
method: {name: gaussian}
encoders:
  image: facebook/dinov2-small
  text: sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2
federation: {clients: 1}  # unless the table names sites, which are then the clients
