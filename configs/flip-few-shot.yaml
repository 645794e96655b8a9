# FLIP with data.shots_per_client rows of each class on every client
extends: flip
data: {shots: null, shots_per_client: 1}
partition: iid
