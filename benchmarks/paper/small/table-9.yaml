# Table 9 on two cores. Run this, and then: timed-envs probe DIR --agent hf:HuggingFaceTB/SmolLM2-135M-Instruct
extends: table-2.yaml
conditions: [clocks]
