# Synthetic shapes with real ViT, BERT and BLIP-VQA; a few minutes on a CPU
data: {name: demo}
missing: {ratio: 0.3}
completion:
  image: {name: retrieval}  # Stable Diffusion would want a GPU
  text: {name: blip, caption_model: null}
federation: {clients: 3, rounds: 10, local_epochs: 2}
method: {name: fedmvp}
optim: {batch_size: 16}
