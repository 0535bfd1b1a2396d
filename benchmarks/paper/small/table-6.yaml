# Table 6 on two cores: a small model, charged the paper's latency.
extends: ../table-6.yaml
agents: [hf:HuggingFaceTB/SmolLM2-135M-Instruct]
sampling: {max_tokens: 32, temperature: 0.7}
clock: virtual:qwen3-4b
budgets: [1, 2]
episodes: 4
