# The linear reward of the paper's Table 7. NOT RUN.
extends: auto-clock.yaml
reward: linear
