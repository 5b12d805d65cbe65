"""The probabilistic solver, on bare arrays. docs/solver.md gives the method."""
