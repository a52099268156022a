"""Benchmarks. docs/performance.md and docs/guarantees.md give the method and the figures."""
