# FedMVP's baselines on CUB-200, IID clients; set method; wants a GPU
extends: fedmvp-additions
seed: 5481
data: {name: cub200, root: data/cub200, split: fedmvp}
missing: {ratio: 0.3, image_share: 0.5}
completion: {image: drop, text: drop}
encoders: {views: live}
partition: {name: iid}
federation: {clients: 10, participation: 0.7, rounds: 200, local_epochs: 10}
aggregator: {name: fedavg, weights: equal}
method: {name: fedvit}  # each method brings its own optimiser
