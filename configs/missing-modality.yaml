# The field's standard protocol: 70% of rows incomplete, in training and test alike; set data.name
data: {name: mmimdb}
missing: {ratio: 0.7, test_ratio: 0.7}
encoders:
  image: &clip timm/vit_base_patch16_clip_224.openai
  text: *clip
  clip: *clip
federation: {clients: 20, rounds: 50, score_every: 5}
method: {name: gaussian}
per_method:
  fedprime: {backbone: clip}
  missing_prompts: {backbone: clip}
  gaussian: {cuts: half}  # the protocol gives a label above one half, whatever the method
  linear: {cuts: half, unfamiliar: false}
