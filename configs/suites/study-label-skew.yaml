title: "Empirical study Table 1: label skew (and Figures 2 and 4)"
base: {extends: study-label-skew}
grid:
  partition.alpha: [0.1, 0.3, 0.5, 1.0]  # our values; the paper's were not available
  method: [zeroshot, lpt, vpt]
