title: "Empirical study Figure 5: equal and weighted averaging"
base: {extends: study-label-skew}
grid:
  - dataset: &datasets
      cifar100: {}
      office_home: {data: office_home, partition: domain, federation: {clients: 8}}
    method: [zeroshot]
  - dataset: *datasets
    method: [lpt, vpt]
    aggregator.weights: [rows, equal]
