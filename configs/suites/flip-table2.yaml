title: "FLIP Table 2: personal models"
base: {extends: flip-personalised}
grid:
  data:
    [caltech101, dtd, fgvc_aircraft, food101, stanford_cars, {name: flowers102, split: coop}, oxford_pets, ucf101]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
