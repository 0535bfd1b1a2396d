extends: each-budget.yaml
model: {hindsight: {selection: longest-budget}}
