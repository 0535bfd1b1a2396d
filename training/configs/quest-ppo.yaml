# PPO on the quest, rewarded with its score if it ends on time.
env: TimedQuest-v0
clock: virtual:0.3
budget: {low: 1, high: 17}
reward: cutoff
cutoff: 1.1
evaluation:
  budgets: [4, 8, 16]
  episodes: 300
  env_args: {split: test}
ppo:
  total_timesteps: 2000000
  n_envs: 64
  n_steps: 128
  batch_size: 512
  n_epochs: 4
  learning_rate: 3e-3
  gamma: 1
  gae_lambda: 0.95
  ent_coef: 0.003
