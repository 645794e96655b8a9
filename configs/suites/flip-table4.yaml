title: "FLIP Table 4: one shot a client"
base: {extends: flip-few-shot}
grid:
  data: [caltech101, fgvc_aircraft, stanford_cars, {name: flowers102, split: coop}]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
