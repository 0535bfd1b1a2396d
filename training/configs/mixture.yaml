# One LoRA policy on three envs and two paces, whose budgets grow. It is sized for a CPU.
envs:
  - {id: TimedZork-v0, weight: 2}
  - {id: TimedQuest-v0, evaluation: {env_args: {split: test}}}
  - id: TimedReasoning-v0
    args: {dataset: chain_sum, split: train}
    budget: [0.7, 1]
    evaluation: {env_args: {split: test}}
clocks: ["virtual:0.2", {id: "virtual:0.3", weight: 2}]
budget: {low: 0.6, high: 0.8}
curriculum: [{step: 4, budget: {low: 0.6, high: 1}}]
reward: {id: linear, args: {gate: 1.5}} # with a later gate, fewer groups have only zeros
cutoff: 1.1
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
  teacher: {id: random, args: {quit_probability: 0.25}}
  teachers: {TimedReasoning-v0: repeater}
  episodes: 32
  learning_rate: 2e-3
  sft: {gradient_accumulation_steps: 1, warmup_steps: 2, logging_steps: 8}
lora: {r: 16, lora_alpha: 16}
max_tokens: 16
evaluation: {budgets: [0.8], clocks: ["virtual:0.25"], episodes: 2}
grpo:
  max_steps: 8
  num_generations: 4
  per_device_train_batch_size: 8
  gradient_accumulation_steps: 1
  learning_rate: 5e-5
  logging_steps: 1
  save_steps: 2
