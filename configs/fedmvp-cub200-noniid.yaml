# FedMVP's recipe on CUB-200, label shards, with our additions; wants a GPU
extends: fedmvp-cub200
partition: {name: shards}
