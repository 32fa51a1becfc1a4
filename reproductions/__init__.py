"""The experiments of `scripts/reproduce.py`. Each module defines `run_experiment()`."""
