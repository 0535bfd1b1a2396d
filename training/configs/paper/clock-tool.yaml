# The paper's policy that must ask for the time (Figure 2). NOT RUN.
extends: auto-clock.yaml
condition: clock-tool++
