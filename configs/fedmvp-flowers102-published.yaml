# fedmvp-flowers102 without our additions, which learns far less on public encoders
extends: fedmvp-flowers102
per_method:
  fedmvp:
    shortcut: 0
    logit_scale: 1
    summary_dropout: 0
    single_weight: 0
    missing: {dropout: 0}
    encoders: {pooling: pooler}
