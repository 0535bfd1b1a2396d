# Table 8: how often a model asks for the time.
extends: table-6.yaml
conditions: [clock-tool, clock-tool++]
