"""Training on the clock: GRPO through TRL, a warm start for a small model, and PPO."""
