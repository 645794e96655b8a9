title: "FLIP Table 7: centralised"
base: {extends: flip-centralised}
grid:
  data:
    [caltech101, dtd, fgvc_aircraft, food101, stanford_cars, {name: flowers102, split: coop}, oxford_pets, ucf101]
  method: [zeroshot, promptfl, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
