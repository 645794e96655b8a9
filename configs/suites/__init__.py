"""Packaged suites.

The settings of all are validated. Of FLIP's, the empirical study's and FedMVP's, one suite of each kind has
run with `smoke=true` on tiny models.
"""
