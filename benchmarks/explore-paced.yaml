# The anytime search on Zork I, in real time at the paper's pace of 0.3 s a turn.
extends: explore.yaml
budgets: [16, 90]
min_turn: 0.3
