# Figure 2 on two cores: the small model on the quest, before and after
#   timed-envs train training/configs/quest-punctual.yaml --out runs/punctual-0
envs: [TimedQuest-v0]
env_args: {split: test}
agents: [hf:runs/punctual-0/warm-start, hf:runs/punctual-0/model]
clock: virtual:0.3
budgets: [0.5, 1, 2, 4, 8, 16]
concurrency: 16
