# FedMVP's baselines on Flowers-102, label shards; set method; wants a GPU
extends: baselines-flowers102
partition: {name: shards}
