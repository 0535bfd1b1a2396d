# Figure 3 on two cores: that model at budgets up to twice the longest that it was trained on.
extends: figure-2.yaml
agents: [hf:runs/punctual-0/model]
budgets: [4, 8, 16, 24, 32]
