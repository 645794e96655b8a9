# Prompt methods on ten Office-31 classes with SigLIP, a client a domain; minutes on a CPU
data: {name: office31, classes: 10, shots: 2}
encoders: {clip: google/siglip-base-patch16-224}
partition: {name: domain}
federation: {clients: 3, rounds: 3, score_every: 3, directions: true}
method: {name: lpt}
optim: {batch_size: 10, lr: 0.02}  # so few steps barely move the loss at the papers' rates
