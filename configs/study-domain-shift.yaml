# The empirical study on Office-Home, two clients a domain
extends: study-label-skew
data: {name: office_home}
partition: {name: domain}
federation: {clients: 8}
