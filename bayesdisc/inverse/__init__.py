"""The inverse problem: the parameters of known equations. docs/estimate.md gives the method."""
