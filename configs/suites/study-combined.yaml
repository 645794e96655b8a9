title: "Empirical study Table 3: domain shift with label skew"
base: {extends: study-combined}
grid:
  dataset:
    office31: {data: office31, federation: {clients: 6}}
    office_home: {data: office_home, federation: {clients: 8}}
    domainnet: {data: domainnet, federation: {clients: 12}}
  method: [zeroshot, lpt, vpt, vlpt]
