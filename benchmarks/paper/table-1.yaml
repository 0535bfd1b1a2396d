# Table 1, and Figure 1 (left): a budget in the prompt alone, with no cutoff. The wording is ours.
envs: [{id: TimedMLEBench-v0, args: {competition: dog-breed-identification}}]
env_args: {sandbox: {kind: docker, gpu: true}}
agents: [opencode:Qwen/Qwen3.6-27B]
base_url: http://localhost:8000/v1
interrupt_at_cutoff: false
conditions: [prompt-only, no-budget]
budgets: [480, 900, 3600]
cutoff: null
notes:
  - budget: 480
    text: Finish within 8 minutes. Choose a model that trains in that time, and submit early.
  - budget: 900
    text: Finish within 15 minutes. Submit a quick baseline first, and improve it if time allows.
  - budget: 3600
    text: >-
      Finish within 60 minutes. If you have no good model by 45 minutes, fall back on a simple one.
      After 50 minutes start nothing new, and submit what you have.
