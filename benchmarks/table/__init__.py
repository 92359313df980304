"""The rows of benchmarks/all.py."""
