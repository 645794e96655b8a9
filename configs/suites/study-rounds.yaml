title: "Empirical study Figure 3: rounds"
base:
  extends: study-label-skew
  federation: {rounds: 100}  # the rate is constant, so the curve holds every shorter run
grid:
  dataset:
    cifar100: {}
    office_home: {data: office_home, partition: domain, federation: {clients: 8}}
  method: [zeroshot, lpt, vpt]
