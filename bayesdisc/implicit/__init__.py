"""Implicit equations, 0 = Φw, where no left side is given.

`problem` turns a library into terms with their noise (`rows`, `fields`). `screen` proposes sets of
terms, `relation` fits one, and `search` gives their `ranking`. `laws` tells separate laws apart,
`growth` tries library after library, `invariants` adds conserved quantities, and `pivots` is the
paper's own procedure. `outcome` decides what the result states: a `verdict` on each law.
"""
