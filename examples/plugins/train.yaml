# From this directory: timed-envs train train.yaml --out runs/train && timed-envs report runs/train
# It is a smoke test: raise `episodes` and `max_steps` to learn something.
env: "maths:Maths-v0"
condition:
  name: lying-and-moving
  wrappers: ["lying_clock:LyingClock", "moving_deadline:MovingDeadline", AutoClock, StateBudget]
wrappers: [{id: "token_cost:TokenCost", args: {price: 0.01}}]
clock: {id: "daily_load:DailyLoad", args: {peak_factor: 2}}
budget: {low: 1, high: 4}
model: {teacher: random, episodes: 40, width: 32, layers: 1}
max_tokens: 2
grpo: {max_steps: 2, num_generations: 4, gradient_accumulation_steps: 4}
evaluation: {budgets: [2, 4], episodes: 4}
