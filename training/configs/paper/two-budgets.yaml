# The paper's mixture of two budgets (Figure 3). NOT RUN.
extends: four-budgets.yaml
budget: [15, 90]
