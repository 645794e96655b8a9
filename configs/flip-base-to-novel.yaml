# FLIP, trained on half the classes; the seed draws the halves
extends: flip
scenario: {name: base_to_novel, class_split: random}
