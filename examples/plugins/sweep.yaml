# From this directory: timed-envs run sweep.yaml --out runs/sweep && timed-envs report runs/sweep
envs: [TimedQuest-v0, "maths:Maths-v0"]
agents: [random]
conditions:
  - auto-clock
  - name: lying
    wrappers: [{id: "lying_clock:LyingClock", args: {factor: 1.2}}, AutoClock, StateBudget]
  - name: moving
    wrappers: ["moving_deadline:MovingDeadline", AutoClock, StateBudget]
wrappers: ["token_cost:TokenCost"]
reward: {id: step, args: {weight: 0.2}}
clocks: ["virtual:0.3", "daily_load:DailyLoad"]
budgets: [4, 8]
episodes: 4
