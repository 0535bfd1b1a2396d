extends: each-budget.yaml
model: {hindsight: {selection: none}}
