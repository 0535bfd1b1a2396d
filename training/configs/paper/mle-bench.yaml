# The paper's MLE-Bench run (Table 2's last row): GRPO on OpenCode's trajectories, under `refuse`.
# NOT RUN: it needs Kaggle's data, GPUs and a vLLM server. A step has 20 groups of 21 episodes, on
# 4 training processes. The paper gives no number of steps, so that is ours.
envs:
  - {id: TimedMLEBench-v0, name: dog-breed, args: {competition: dog-breed-identification}}
  - {id: TimedMLEBench-v0, name: dogs-vs-cats, args: {competition: dogs-vs-cats-redux-kernels-edition}}
  - {id: TimedMLEBench-v0, name: leaf, args: {competition: leaf-classification}}
  - {id: TimedMLEBench-v0, name: spooky, args: {competition: spooky-author-identification}}
  - {id: TimedMLEBench-v0, name: nomad, args: {competition: nomad2018-predict-transparent-conductors}}
env_args: {sandbox: {kind: docker, gpu: true}}
agent: opencode
condition: refuse
budget: [600, 900, 1200, 1500]
cutoff: 1
grace: 30
reward: appendix
model: Qwen/Qwen3.6-27B
max_tokens: 16384
context_tokens: 131072
grpo:
  max_steps: 20
  num_generations: 21
  gradient_accumulation_steps: 105
  learning_rate: 1e-6
  beta: 0.001
  use_vllm: true
  vllm_server_base_url: http://localhost:8000
