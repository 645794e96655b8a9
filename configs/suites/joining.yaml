title: "Each site alone, federated and pooled"
base:
  extends: table
  partition: column
  # The model that a site ends with, on its own test rows. Each of those counts once, as in `fedmm train`.
  scenario: {name: personalised, model: adapted, site_weights: test_rows}
grid:
  training:
    alone: {aggregator: local}
    federated: {}
    # Each site adds its own noise. This row is left out where the settings cannot have that guarantee.
    real sites by default: {privacy: {epsilon: 8}}
    pooled: {aggregator: centralised}
report: {reference: alone}
