# Table 2 on two cores: the scripted baseline on a built-in competition.
extends: ../table-2.yaml
envs: [{id: TimedMLEBench-v0, args: {competition: ripples}}]
env_args: {sandbox: null}
agents: [anytime]
budgets: [10]
episodes: 2
