# FLIP with all the clients' rows in one place
extends: flip
aggregator: centralised
