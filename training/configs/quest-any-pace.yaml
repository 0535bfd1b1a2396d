# One small model for any pace and map size, from hindsight budgets. It uses no oracle.
envs:
  - {id: TimedQuest-v0, name: estimate, weight: 3}
  - {id: TimedQuest-v0, name: estimate-large, weight: 3, args: {treasures: 12, depth: 70}}
  - {id: TimedQuest-v0, name: clock, weight: 3, condition: auto-clock}
  - {id: TimedQuest-v0, name: clock-small, weight: 1, condition: auto-clock, args: {treasures: 5, depth: 36}}
condition: turn-estimate
clocks: [{id: "virtual:1", weight: 4}, "virtual:1,jitter=0.15"]
budget: {low: 4, high: 56}
time_scale: {low: 0.1, high: 1.2}
history_turns: 0
model:
  teacher: tourist # it fetches treasures in a random order, and knows nothing about time
  episodes: 6400
  hindsight: {tries: 20, budgets: 0, edges: 32, turns: 38, shared_turns: 16}
  goals: counted
  # This leaves each treasure's worth, distance and direction. After those come the estimate of the
  # turns left, or else the moves made, the time elapsed and the time that remains.
  ignore:
    - '^(You are hunting|A practice turn|REASONING: The lamp)[\s\S]*'
    - '^(.*Exits|\[Time budget).*\n|\w+, worth |REASONING: '
    - '\[Score.*\n(?=\[Turns)|quit: \d+\K[\s\S]*'
    - '\[Score.*Moves: | s elapsed of \S+'
  width: 64
  window: 80
  rope_theta: 10000
  smooth_numbers: true
  learning_rate: 9e-3
  tree_tokens: 128
  sft: {per_device_train_batch_size: 12, gradient_accumulation_steps: 1, num_train_epochs: 2.8, logging_steps: 500}
max_tokens: 4 # the turns left, two words, the goal and the move
