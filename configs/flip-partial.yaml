# FLIP with 10 of 100 clients in each round
extends: flip
data: {shots: 16}
federation: {clients: 100, participation: 0.1}
