title: "FedMVP against its baselines by missing ratio, label shards"
base: {extends: baselines-cub200-noniid}
grid:
  data: [{name: cub200, split: fedmvp}, {name: flowers102, split: fedmvp}]
  missing.ratio: [0.3, 0.5, 0.8]
  method:
    fedmvp:
      method: {name: fedmvp, joint_input: pixels}
      completion: {image: diffusion, text: {name: blip, interview: paper}}
      aggregator: cka
    fedvit: {method: fedvit}
    fedbert: {method: fedbert}
    fedclip: {method: fedclip}
    fedvilt: {method: fedvilt}
    mmfed: {method: mmfed}
    prompt_tuning: {method: prompt_tuning}
    prefix_tuning: {method: prefix_tuning}
    lora: {method: lora}
