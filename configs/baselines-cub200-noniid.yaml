# FedMVP's baselines on CUB-200, label shards; set method; wants a GPU
extends: baselines-cub200
partition: {name: shards}
