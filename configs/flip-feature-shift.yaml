# FLIP on DomainNet, two clients a domain
extends: flip
data: {name: domainnet, val_fraction: 0.2}
partition: {name: domain, alpha: 0.1}
federation: {clients: 12}
