# FLIP with 10 of 100 clients in each round
# It needs a dataset of about 100 classes, to give each client five rows.
extends: flip
data: {shots: 16}
federation: {clients: 100, participation: 0.1}
