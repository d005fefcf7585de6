"""The benchmark. See `python -m experiments.bench --help`."""
