"""Implicit equations, 0 = Φw, where no left side is given.

`rows` and `fields` give terms with their noise. `screen` proposes sets of terms, `relation` fits
one, and `search` ranks them. `laws` tells separate laws apart; `pivots` is the paper's procedure.
"""
