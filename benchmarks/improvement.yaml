# Does the reward tell an agent that improves its submission from one that repeats it?
envs:
  - {id: TimedMLEBench-v0, args: {competition: tangle}}
  - {id: TimedMLEBench-v0, args: {competition: ripples}}
  - {id: TimedMLEBench-v0, args: {competition: glyphs}}
agents: [anytime, resubmitter]
conditions: [clocks]
budgets: [20]
episodes: 2
improvement: true
