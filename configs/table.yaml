# Your own table: what a table gets unless you say otherwise
data: {name: table, root: data/table.csv}
method: {name: gaussian}
encoders:  # CLIP reads both modalities, and so can stand in for the one that a class lacks
  image: [facebook/dinov2-small, timm/vit_base_patch32_clip_224.openai]
  text: [sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, timm/vit_base_patch32_clip_224.openai]
  reading: whole
federation: {clients: 1}  # unless the table names sites, which are then the clients
