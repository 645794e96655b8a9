title: "FedMVP and its baselines on ten birds, with half of the rows incomplete"
base:
  extends: fedmvp-additions
  data: {name: cub200, split: official, classes: 10, shots: 8, val_fraction: 0.29}
  missing: {ratio: 0.5}
  encoders: {image: google/vit-base-patch16-224, text: google-bert/bert-base-uncased}
  federation: {clients: 2, rounds: 3, local_epochs: 2, score_every: 100}
  optim: {batch_size: 5}
grid:  # the methods that learn from scratch, or from texts, need many more steps
  - method: {fedvit: {method: fedvit, federation: {rounds: 4}}}
    optim.lr: [1.0e-4, 3.0e-4]
  - {method: [lora, prefix_tuning, prompt_tuning], optim.lr: [5.0e-4, 0.001]}
  - method: {lora on bert: {method: {name: lora, towers: text}, federation: {rounds: 8, local_epochs: 5}}}
    optim.lr: [5.0e-4, 0.001]
  - method: {fedclip: {method: fedclip, federation: {rounds: 6}}}
    optim.lr: [1.0e-5, 3.0e-5]
  - method: {fedbert: {method: fedbert, federation: {rounds: 5, local_epochs: 10}, optim: {batch_size: 10}}}
    optim.lr: [2.0e-5, 5.0e-5]
  - method:
      mmfed:
        method: mmfed
        encoders: {views: live}
        federation: {rounds: 24, local_epochs: 5, score_every: 6}
        optim: {batch_size: 10, schedule: warmup_cosine}
    optim.lr: [3.0e-4, 0.001]
  - method:
      fedmvp as in its presets:
        method: {name: fedmvp, joint_input: pixels}
        aggregator: cka
        encoders: {views: 8}
        federation: {rounds: 12, local_epochs: 5, score_every: 4}
    optim.lr: [2.0e-4, 0.001]
  - method:
      fedmvp as in its paper:
        method: {name: fedmvp, joint_input: pixels, logit_scale: 1, shortcut: 0, summary_dropout: 0, single_weight: 0}
        aggregator: cka
        encoders: {views: 8, pooling: pooler}
        missing: {dropout: 0}
        federation: {rounds: 24, local_epochs: 5, score_every: 4}
    optim.lr: [5.0e-4, 0.001]
  - method: {gaussian: {method: gaussian}}
tune: [optim.lr]
report: {reference: gaussian}
