# Figure 4: time and quality against the budget, with clocks.
extends: table-2.yaml
conditions: [clocks]
budgets: [600, 900, 1200, 1500]
