# A small model that plays Zork I: it learns a route that `explore-steady` found, and then GRPO.
# docs/productive-time.md has the command that makes runs/route.
env: TimedZork-v0
clock: virtual:0.3
budget: {low: 0, high: 92}
reward: cutoff
cutoff: 1.05
model:
  teacher: routes:runs/route
  episodes: 1500
  ignore: ['^\[Time budget.*\n', '350, Moves.*\n', '\[Time: .* s, ']
  width: 64
  window: 48
  learning_rate: 4e-3
  sft:
    packing: true
    packing_strategy: wrapped
    max_length: 2048
    gradient_accumulation_steps: 1
max_tokens: 1
evaluation: {budgets: [16, 90], episodes: 100, every: 1000, temperature: 0, concurrency: 50}
grpo:
  max_steps: 20
  num_generations: 8
  gradient_accumulation_steps: 16
  learning_rate: 1e-4
  logging_steps: 10
  pad_to_multiple_of: 128
