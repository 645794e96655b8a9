title: "Empirical study Table 2: domain shift (and Figures 2 and 4)"
base: {extends: study-domain-shift}
grid:
  dataset:
    office31: {data: office31, federation: {clients: 6}}
    office_home: {data: office_home, federation: {clients: 8}}
    domainnet: {data: domainnet, federation: {clients: 12}}
  method: [zeroshot, lpt, vpt]
