title: "FLIP Table 1: the global model"
base: {extends: flip}
grid:
  data:
    [caltech101, dtd, fgvc_aircraft, food101, stanford_cars, {name: flowers102, split: coop}, oxford_pets, ucf101]
  method: [zeroshot, promptfl, fedotp, cocoop, plot, proda, prograd, promptsrc, kgcoop]
  seed: [0, 1, 2]
published:
  source: FLIP's Table 1, which is the best round on test
  test_rows:
    caltech101: 2465
    dtd: 1692
    fgvc_aircraft: 3333
    food101: 30300
    stanford_cars: 8041
    flowers102: 2463
    oxford_pets: 3669
    ucf101: 3783
  accuracy:
    zeroshot: [86.0, 41.7, 16.6, 77.9, 55.5, 65.3, 85.7, 61.5]
    promptfl: [91.5, 57.6, 22.8, 79.2, 62.0, 84.0, 89.4, 70.1]
    fedotp: [91.8, 58.0, 21.9, 78.7, 62.8, 83.3, 89.1, 69.4]
    cocoop: [91.7, 54.7, 17.9, 79.3, 60.7, 76.4, 89.1, 68.0]
    plot: [91.6, 58.3, 21.7, 78.3, 60.7, 83.4, 88.9, 69.7]
    proda: [91.6, 57.2, 23.1, 79.1, 62.3, 84.0, 89.3, 70.2]
    prograd: [90.7, 57.1, 21.7, 79.5, 60.5, 83.4, 89.1, 70.3]
    promptsrc: [92.0, 57.8, 21.2, 78.6, 62.4, 83.6, 89.2, 70.3]
    kgcoop: [91.8, 58.2, 23.0, 79.4, 61.7, 83.9, 89.4, 70.4]
