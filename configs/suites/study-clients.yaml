title: "Empirical study Figure 6: the number of clients"
base: {extends: study-label-skew}
grid:
  - dataset: {cifar100: {}}
    federation.clients: [10, 20, 50, 100]  # our values; the paper's were not available
    method: [zeroshot, lpt, vpt]
  - dataset: {domainnet: {data: domainnet, partition: domain, federation: {clients: 12}}}
    federation.clients: [6, 12, 18, 24]
    method: [zeroshot, lpt, vpt]
