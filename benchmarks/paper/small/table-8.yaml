# Table 8 on two cores.
extends: table-6.yaml
conditions: [clock-tool, clock-tool++]
episodes: 2
