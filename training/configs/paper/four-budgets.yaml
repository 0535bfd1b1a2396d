# The paper's mixture of four budgets (Figure 3). NOT RUN.
extends: auto-clock.yaml
budget: [15, 30, 60, 90]
evaluation: {budgets: [5, 15, 22, 30, 45, 60, 75, 90]}
grpo: {max_steps: 640}
