# Prompt methods on ten CUB classes with SigLIP; minutes on a CPU
data:
  name: cub200
  root: data/cub200
  split: random
  test_fraction: 0.18
  shots: 4
  only:  # look-alikes, and a Latin name: most other birds leave zero-shot no room to improve
    [Baltimore Oriole, Hooded Oriole, Scott Oriole, Geococcyx, Fox Sparrow, Le Conte Sparrow, Rock Wren,
     American Three toed Woodpecker, Red cockaded Woodpecker, Downy Woodpecker]
encoders: {clip: google/siglip-base-patch16-224}
federation: {clients: 2, rounds: 6, score_every: 6}
method: {name: promptfl}
optim: {batch_size: 10, lr: 0.02}  # so few steps barely move the loss at the papers' rates
