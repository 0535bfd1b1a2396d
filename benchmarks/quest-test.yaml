# A trained small model on the quest's test maps. Give it with `--agent hf:DIR/model`.
env: TimedQuest-v0
env_args: {split: test}
clock: virtual:0.3
budgets: [4.4, 9.7, 15.1]
episodes: 300
cutoff: 1.2
sampling: {temperature: 0, max_tokens: 2}
concurrency: 32
