# FedMVP's recipe on Flowers-102, IID clients, with our additions; wants a GPU
extends: fedmvp-additions
seed: 5481
data: {name: flowers102, root: data/flowers102, split: fedmvp}
missing: {ratio: 0.3, image_share: 0.5}
completion:
  image: {name: diffusion}  # the paper used DALL-E
  text: {name: blip, interview: paper}
encoders: {views: live}
partition: {name: iid}
federation: {clients: 10, participation: 0.7, rounds: 200, local_epochs: 10}
aggregator: {name: cka}
method: {name: fedmvp, joint_input: pixels, mcm_weight: 0.01, ram_weight: 0.5, temperature: 0.1}
optim:
  optimizer: adamw
  lr: 2.0e-4
  batch_size: 64
  weight_decay: 0.01
  schedule: {name: warmup_cosine, warmup: 0.05, hold: 0.15}
