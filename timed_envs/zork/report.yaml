min_score_budget: 2
published: # by "On the Clock" (arXiv 2610.10833)
  table-6:
    title: The paper's Table 6
    note: Zork I in real time, with a cutoff at twice the budget and 16 episodes a cell. Qwen3-4B
      takes 0.2 to 0.4 s a turn. The score is the final one, so it compares with our score, and not
      with our score at the deadline. Only some of its cells are here.
    rows:
      - [model, condition, budget, elapsed, score]
      - [Qwen3-4B, prompt-only, 16, 21.2 ± 13.1, 0.0 ± 0.0]
      - [Qwen3-4B, auto-clock, 16, 14.2 ± 4.0, 0.0 ± 0.0]
      - [Qwen3-4B after GRPO, clock-tool++, 16, 15.4 ± 0.2, 16.6 ± 10.9]
      - [Qwen3-4B after GRPO, auto-clock, 8, "", 42.8 ± 7.5]
      - [Qwen3-4B after GRPO, auto-clock, 16, 15.8 ± 0.1, 46.4 ± 2.1]
      - [Qwen3.5-9B, auto-clock, 16, 22.1 ± 6.8, 2.5 ± 4.1]
      - [Qwen3.8-27B, prompt-only, 16, "", 5.3 ± 4.3]
      - [Qwen3.8-27B, auto-clock, 0.5, 1.3 ± 0.2, ""]
      - [Qwen3.8-27B, auto-clock, 16, 16.6 ± 1.1, 2.8 ± 3.6]
  table-7:
    title: The paper's Table 7
    note: Qwen3-4B on Zork I.
    rows:
      - [reward, on target, score, steps to a score of 10]
      - [linear, 100.0%, "8.7", never]
      - [gaussian, 99.7%, "20.8", 89]
      - [step, 96.1%, "22.5", 56]
  table-8:
    title: The paper's Table 8
    note: Zork I, 16 episodes a cell. Only some of its cells are here.
    rows:
      - [model, condition, budget, clock checks]
      - [Qwen3-4B, clock-tool, 16, "0.00"]
      - [Qwen3-4B, clock-tool++, 16, "3.12"]
      - [Qwen3.5-9B, clock-tool, all six, "0.00"]
