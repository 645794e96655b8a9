title: "FLIP Table 3: base and novel classes"
base: {extends: flip-base-to-novel}
grid:
  data: [caltech101, fgvc_aircraft, stanford_cars, {name: flowers102, split: coop}]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
