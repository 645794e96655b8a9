title: "Each site alone, federated and pooled"
base:
  extends: table
  partition: column
  scenario: {name: personalised, model: adapted}  # the model that a site ends with, on its own test rows
grid:
  training:
    alone: {aggregator: local}
    federated: {}
    pooled: {aggregator: centralised}
report: {reference: alone}
