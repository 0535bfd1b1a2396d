"""Speed benchmarks with their baselines: `python -m timed_envs.benchmarks.speed`."""
