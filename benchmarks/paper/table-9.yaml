# Table 9, and Figure 1 (right). Run this, and then: timed-envs probe DIR --agent openai:MODEL
extends: table-2.yaml
conditions: [clocks]
episodes: 4
