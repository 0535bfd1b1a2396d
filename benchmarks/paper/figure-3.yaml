# Figure 3: policies trained on a mixture of budgets. Serve the models that
# training/configs/paper/four-budgets.yaml and two-budgets.yaml leave, under these names.
extends: table-6.yaml
agents: [openai:four-budgets, openai:two-budgets]
conditions: [auto-clock]
budgets: [5, 15, 22, 30, 45, 60, 75, 90]
