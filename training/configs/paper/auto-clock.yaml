# The paper's Zork policy (Figure 2): Qwen3-4B, the step reward, budgets from 0 to 16 s.
# NOT RUN: it needs GPUs and a vLLM server. The batch of 16 groups of 8 is for 4 training processes.
# The learning rate and the KL weight are those that the paper gives for MLE-Bench.
env: TimedZork-v0
condition: auto-clock
budget: {low: 0, high: 16}
reward: step
interrupt_at_cutoff: false
model: Qwen/Qwen3-4B
evaluation: {budgets: [0.5, 1, 2, 4, 8, 16], episodes: 16, every: 50}
grpo:
  max_steps: 400
  num_generations: 8
  gradient_accumulation_steps: 32
  temperature: 1.0
  learning_rate: 1e-6
  beta: 0.001
  use_vllm: true
  vllm_server_base_url: http://localhost:8000
