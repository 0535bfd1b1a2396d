# Figure 4 on two cores: the scripted baseline on the built-in competitions.
extends: table-2.yaml
envs:
  - {id: TimedMLEBench-v0, args: {competition: tangle}}
  - {id: TimedMLEBench-v0, args: {competition: ripples}}
  - {id: TimedMLEBench-v0, args: {competition: glyphs}}
conditions: [clocks]
budgets: [5, 20, 60]
episodes: 1
