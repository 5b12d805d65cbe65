"""`python -m bayesdisc` is the `bayesdisc` command."""

from bayesdisc.cli import main

raise SystemExit(main())
