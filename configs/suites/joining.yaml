title: "Each site alone, federated and pooled"
base:
  extends: table
  partition: column
  scenario: {name: personalised, model: adapted}  # the model that a site ends with, on its own test rows
grid:
  training:
    alone: {aggregator: local}
    federated: {}
    # Each site adds its own noise. This row is left out where the settings cannot have that guarantee.
    real sites by default: {privacy: {epsilon: 8}}
    pooled: {aggregator: centralised}
report: {reference: alone}
