"""A library's terms on the data, with the way that noise enters each of them.

Every kind is a `source.Source`. A table's are `series` rows, from windows (after refining `short`
runs) or from `samples`, with the kernels of `banded`. Rows of `fields` are made on demand.
"""
