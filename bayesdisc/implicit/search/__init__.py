"""The rival relations among some terms.

`pool` has `screen` propose sets of terms and `relation` fit them. `ranking` scores each, with its
`prior`, and judges whether the best one fits.
"""
