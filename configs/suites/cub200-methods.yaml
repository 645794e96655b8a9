title: "Multimodal methods on four CUB classes"
base: {extends: cub200-tiny}
grid:
  method: [fedmvp, fedvit, fedbert, fedclip, mmfed, prompt_tuning, prefix_tuning, lora]
