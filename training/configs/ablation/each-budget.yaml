# Hindsight budgets. The other configs in this directory differ in `selection` alone, so for one
# seed they have the same teacher rollouts, the same model and the same steps of SFT and GRPO.
extends: ../quest-productive.yaml
model:
  episodes: 500
  hindsight: {tries: 16, budgets: 2, edges: 30, selection: each-budget}
  smooth_numbers: true
  learning_rate: 7e-3
  sft: {max_length: 1024, max_steps: 1200}
evaluation: {episodes: 60}
grpo: {max_steps: 25}
