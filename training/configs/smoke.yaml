# A few real GRPO steps: SmolLM2-135M-Instruct on Zork I, on a CPU.
env: TimedZork-v0
clock: virtual:0.1,per_generated_token=0.02
budget: {low: 2, high: 3}
# This model never quits, so past the gate every reward would be 0 and nothing would be learnt.
cutoff: 0.5
reward: linear
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_tokens: 32
evaluation: {budgets: [2.5], episodes: 2}
grpo:
  max_steps: 3
  num_generations: 4
  gradient_accumulation_steps: 4
  learning_rate: 1e-5
  logging_steps: 1
  save_steps: 1
