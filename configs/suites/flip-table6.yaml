title: "FLIP Table 6: 10 of 100 clients"
base: {extends: flip-partial}
grid:
  data: [caltech101, fgvc_aircraft, stanford_cars, {name: flowers102, split: coop}]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
published:
  source: FLIP's Table 6, which is the best round on test
  test_rows:
    caltech101: 2465
    fgvc_aircraft: 3333
    stanford_cars: 8041
    flowers102: 2463
  accuracy:
    zeroshot: [86.0, 16.6, 55.5, 65.3]
    promptfl: [90.3, 20.9, 60.9, 75.9]
    fedotp: [91.1, 21.2, 59.1, 76.2]
    cocoop: [90.4, 17.5, 59.7, 73.9]
    plot: [90.6, 20.5, 59.1, 74.8]
    proda: [90.8, 21.7, 61.0, 75.0]
    prograd: [90.7, 22.2, 60.3, 74.6]
    promptsrc: [90.6, 21.9, 61.5, 76.2]
    kgcoop: [91.2, 22.0, 60.4, 76.7]
