# FedMVP's recipe on Flowers-102, label shards, with our additions; wants a GPU
extends: fedmvp-flowers102
partition: {name: shards}
