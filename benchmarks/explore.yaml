# The anytime search on Zork I, in real time.
env: TimedZork-v0
agent: explore
budgets: [5, 16, 90]
episodes: 8
