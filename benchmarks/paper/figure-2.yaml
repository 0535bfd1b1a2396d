# Figure 2: Qwen3-4B before training. Report it together with the training runs of
# training/configs/paper/auto-clock.yaml and clock-tool.yaml.
extends: table-6.yaml
agents: [openai:Qwen/Qwen3-4B]
