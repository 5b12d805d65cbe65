"""`python -m bayesdisc` is the `bayesdisc` command."""

from bayesdisc.cli import program

raise SystemExit(program())
