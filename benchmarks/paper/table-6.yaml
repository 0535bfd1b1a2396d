# Table 6: models that were not trained, on Zork I. One address must serve all three.
envs: [TimedZork-v0]
agents: [openai:Qwen/Qwen3-4B, openai:Qwen/Qwen3.5-9B, openai:Qwen/Qwen3.8-27B]
base_url: http://localhost:8000/v1
interrupt_at_cutoff: false
conditions: [no-budget, prompt-only, clock-tool, clock-tool++, auto-clock]
budgets: [0.5, 1, 2, 4, 8, 16]
episodes: 16
concurrency: 16
