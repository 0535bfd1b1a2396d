# The paper's recipe at a laptop's scale: the step reward, on budgets from 0 to 16 s.
env: TimedQuest-v0
clock: virtual:0.3
budget: {low: 0, high: 16}
reward: step
cutoff: 1.2 # the reward is 0 past 1.1, so playing on would only cost time
model:
  teacher: wanderer # knows the commands and the format, and nothing about time
  episodes: 1200
max_tokens: 1 # each whole reply is one token
evaluation:
  budgets: [4.4, 7.3, 9.7, 15.1]
  episodes: 25
  every: 70
  env_args: {split: test}
grpo:
  max_steps: 420
  num_generations: 8
  gradient_accumulation_steps: 16
  learning_rate: 5e-4
  logging_steps: 35
  pad_to_multiple_of: 128
