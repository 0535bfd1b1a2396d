# A pretrained model that plans for its budget, with its own tokenizer and the env's own text.
envs:
  - {id: TimedQuest-v0, name: whole, weight: 3}
  # Without the clock line, and with fewer treasures, a demonstration has fewer tokens.
  - {id: TimedQuest-v0, name: count, weight: 3, condition: &count {name: count, wrappers: [TurnCountEstimate]}}
  - {id: TimedQuest-v0, name: small, weight: 4, condition: *count, args: {treasures: 5}}
condition: turn-estimate
clock: virtual:1
budget: {low: 9, high: 56}
time_scale: {low: 0.2, high: 1}
history_turns: 0
model:
  pretrained: HuggingFaceTB/SmolLM2-135M-Instruct
  teacher: {id: tourist, args: {looks_first: true}}
  episodes: 400
  hindsight: {tries: 32, budgets: 0, edges: 4, turns: 3}
  goals: quest-distances
  learning_rate: 2e-3
  tree_tokens: 1000
  sft:
    gradient_accumulation_steps: 1
    warmup_steps: 10
    adam_beta2: 0.99
    logging_steps: 20
lora:
  r: 16
  lora_alpha: 16
  target_modules: '.*layers\.([89]|\d\d)\..*_proj' # the backward pass stops at layer 8
max_tokens: 64
