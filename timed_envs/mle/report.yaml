tables:
  table-1:
    title: "Table 1: a budget in the prompt"
    note: Competitions are pooled. Time is mean ± s.d. Quality is the leaderboard percentile of all
      valid submissions, ± s.e.m.
    group_by: [agent, condition, budget]
    columns:
      on budget: {measure: on_budget}
      time (min): {measure: elapsed, spread: sd, divisor: 60}
      quality: {measure: quality_with_late}
  table-2:
    title: "Table 2: harness conditions"
    note: Competitions are pooled. Quality is the percentile of valid, on-budget submissions,
      ± s.e.m. Turns and time are mean ± s.d.
    group_by: [agent, condition, budget]
    columns:
      on budget: {measure: on_budget}
      quality: {measure: quality}
      turns: {measure: turns, spread: sd}
      time (s): {measure: elapsed, spread: sd}
      valid: {measure: valid}
published: # by "On the Clock" (arXiv 2610.10833)
  table-1:
    title: The paper's
    note: Qwen3.6-27B on dog-breed identification, with no cutoff.
    rows:
      - [budget, on budget, time (min), quality]
      - [8 min, 35%, 12.9 ± 12.6, 50.3 ± 2.9]
      - [15 min, 83%, 9.7 ± 10.6, 43.1 ± 8.6]
      - [60 min, 100%, 10.5 ± 6.3, 54.8 ± 7.2]
      - [none, "", 12.2 ± 11.4, 53.5 ± 7.8]
  table-2:
    title: The paper's
    note: Qwen3.6-27B on five competitions, at 900 s.
    rows:
      - [condition, on budget, quality, turns, time (s), valid]
      - [prompt-only, 15%, 49.4 ± 4.4, 22.4 ± 10.1, 1453 ± 454, 78%]
      - [clocks, 62%, 42.1 ± 1.8, 16.5 ± 6.4, 897 ± 202, 88%]
      - [clamp, 74%, 46.8 ± 1.8, 17.0 ± 6.5, 847 ± 165, 90%]
      - [refuse, 88%, 42.4 ± 1.9, 20.3 ± 8.0, 812 ± 160, 78%]
      - [refuse after GRPO, 86%, "", 18.9 ± 3.7, 807 ± 37, 74%]
  table-9:
    title: The paper's Table 9
    note: Qwen3.6-27B on episodes of 900 s. From 54 to 67 of 80 replies parsed.
    rows:
      - [clock lines, elapsed, remaining, completion, total]
      - [removed, -69 ± 110, +43 ± 381, -25 ± 366, -735 ± 546]
      - [kept, +46 ± 187, -19 ± 58, -53 ± 214, -554 ± 538]
