# A small model that plans for its budget: hindsight budgets, and then GRPO. It uses no oracle.
env: TimedQuest-v0
clock: virtual:0.3
budget: {low: 0, high: 17}
reward: cutoff
cutoff: 1.05
model:
  teacher: tourist # fetches treasures in a random order, and knows nothing about time
  episodes: 3000
  hindsight: {tries: 32, budgets: 3, edges: 100}
  goals: true
  # This leaves each treasure's worth, distance and direction, and the time that remains.
  ignore: ['^.*Exits.*\n', '\w+, worth ', '^\[(Score|Time budget).*\n', '\[Time: .* s, ', 'REASONING: ']
  width: 64
  window: 32
  learning_rate: 4e-3
  sft:
    packing: true
    packing_strategy: wrapped
    shuffle_dataset: true
    max_length: 2048
    gradient_accumulation_steps: 1
max_tokens: 2 # the goal, and the move
evaluation:
  budgets: [4.4, 9.7, 15.1]
  episodes: 300
  every: 1000
  temperature: 0
  concurrency: 100
  env_args: {split: test}
grpo:
  max_steps: 60
  num_generations: 8
  gradient_accumulation_steps: 16
  learning_rate: 1e-4
  logging_steps: 20
  pad_to_multiple_of: 128
