"""The operator with a large fleet. `make bench-scale` runs it."""
