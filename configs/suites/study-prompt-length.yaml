title: "Empirical study Table 4: prompt length"
base: {extends: study-label-skew}
grid:
  - dataset: &datasets
      cifar100: {}
      office_home: {data: office_home, partition: domain, federation: {clients: 8}}
    method: [zeroshot]
  - dataset: *datasets
    method: [vpt]
    method.length: [4, 8, 16, 32]  # our values; the paper's were not available
