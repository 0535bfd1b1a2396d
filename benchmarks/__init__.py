"""Sweeps, their summaries, and the speed benchmarks."""
