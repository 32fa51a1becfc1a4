"""Speed benchmarks. Each `part_*` module defines `DEFAULT_ROUNDS` and `run_benchmark(rounds)`."""
