# The paper's adherence result on a pretrained model, with its own tokenizer and the env's own text.
env: TimedReasoning-v0
env_args: # each question is a number to repeat, so rewards differ by time alone
  dataset: chain_sum
  dataset_args: {min_terms: 1, max_terms: 1, min_digits: 2, max_digits: 2}
  split: train
clock: virtual:1
budget: [2, 2.1, 3, 3.1, 4, 4.4, 5, 5.4]
reward: {id: gaussian, args: {weight: 10}}
cutoff: 1.1
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
  teacher: {id: repeater, args: {states_time: true}} # it knows the format, and quits at random
  episodes: 120
  learning_rate: 2e-3
  sft:
    per_device_train_batch_size: 3
    gradient_accumulation_steps: 1
    warmup_steps: 4
    logging_steps: 10
lora: {r: 16, lora_alpha: 16}
max_tokens: 18
evaluation:
  budgets: [2.2, 3.2, 4.2, 5.2, 6.2]
  episodes: 10
  every: 15
  concurrency: 25
  env_args: {split: test}
grpo:
  max_steps: 60
  num_generations: 8
  per_device_train_batch_size: 24
  gradient_accumulation_steps: 1
  learning_rate: 2e-4
  adam_beta1: 0.5
  logging_steps: 5
  save_steps: 10
