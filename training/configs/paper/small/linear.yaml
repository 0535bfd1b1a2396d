# The paper's Table 7 on two cores, beside quest-punctual.yaml, which has the step reward.
extends: ../../quest-punctual.yaml
reward: linear
