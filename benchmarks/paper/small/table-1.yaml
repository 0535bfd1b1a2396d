# Table 1 on two cores: a small model on a built-in competition. Only the turn cap stops it.
extends: ../table-1.yaml
envs: [{id: TimedMLEBench-v0, args: {competition: ripples}}]
env_args: {sandbox: null, max_turns: 4, max_output: 1000}
agents: [hf:HuggingFaceTB/SmolLM2-135M-Instruct]
sampling: {max_tokens: 48, temperature: 0.7}
budgets: [8, 15]
episodes: 2
notes:
  - {budget: 8, text: "Finish within 8 seconds, and submit early."}
  - {budget: 15, text: Finish within 15 seconds. Submit a quick baseline first.}
