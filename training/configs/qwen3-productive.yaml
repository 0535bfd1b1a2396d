# The recipe of smollm2-productive.yaml for Qwen3-4B. NOT RUN: it needs a GPU.
extends: smollm2-productive.yaml
model:
  pretrained: Qwen/Qwen3-4B
  episodes: 4000
  learning_rate: 2e-4
  sft: {per_device_train_batch_size: 4}
lora: {target_modules: all-linear}
