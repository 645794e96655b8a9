# Synthetic shapes, some with no image or no text at any client; real models, and a few minutes on a CPU
data: {name: demo, told_by: colour}  # which BLIP can see, while it cannot count corners
missing: {ratio: 0.1, classes_without_image: 0.333, classes_without_text: 0.167}
completion:
  image: {name: search, pool: demo-shapes}  # Stable Diffusion would want a GPU
  text: {name: blip, caption_model: null}
encoders: {clip: timm/vit_base_patch32_clip_224.openai}  # which searches
federation: {clients: 3, rounds: 10, local_epochs: 2}
method: {name: fedmvp}
optim: {batch_size: 16}
