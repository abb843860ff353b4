"""From the tables of the runs in sweeps/record/ to docs/reproduction.md and its figures."""
