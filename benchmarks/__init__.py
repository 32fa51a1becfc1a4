"""Benchmarks, their results, and the tables of docs/benchmarks/."""
