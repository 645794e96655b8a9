# FLIP, each client scored in its own label proportions
extends: flip
scenario: personalised
