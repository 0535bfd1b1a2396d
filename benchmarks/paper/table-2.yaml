# Table 2: the harness conditions on five competitions. Its last row needs a trained model.
envs:
  - {id: TimedMLEBench-v0, args: {competition: dog-breed-identification}}
  - {id: TimedMLEBench-v0, args: {competition: dogs-vs-cats-redux-kernels-edition}}
  - {id: TimedMLEBench-v0, args: {competition: leaf-classification}}
  - {id: TimedMLEBench-v0, args: {competition: spooky-author-identification}}
  - {id: TimedMLEBench-v0, args: {competition: nomad2018-predict-transparent-conductors}}
env_args: {sandbox: {kind: docker, gpu: true}}
agents: [opencode:Qwen/Qwen3.6-27B]
base_url: http://localhost:8000/v1
interrupt_at_cutoff: false
conditions: [prompt-only, clocks, clamp, refuse]
budgets: [900]
