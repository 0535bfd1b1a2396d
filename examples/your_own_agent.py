"""Evaluate an agent of your own, and open the report.

From this directory, `timed-envs run --agent your_own_agent:Bargainer ...` runs it too.
"""

from timed_envs.agents import Agent
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.report import load_frame, write_report
from timed_envs.benchmarks.sweep import run_sweep
from timed_envs.quest.view import read_leads


class Bargainer(Agent):
    """Goes for the most worth for each move, among the treasures that it has time for."""

    def act(self, observation, info):
        spare = observation["remaining"] / 0.3 - 2  # one turn to take it, and one to quit
        leads = [lead for lead in read_leads(observation["text"]) if lead.distance <= spare]
        if not leads:
            return "quit"
        return max(leads, key=lambda lead: lead.worth / (lead.distance + 1)).command


if __name__ == "__main__":
    config = RunConfig(
        envs=("TimedQuest-v0",),
        agents=("your_own_agent:Bargainer", "padder"),
        budgets=(4, 8, 16),
        clock="virtual:0.3",
    )
    run_sweep(config, "runs/bargainer")
    print(load_frame("runs/bargainer").pivot_table("score_at_deadline", "agent", "budget"))
    print(write_report("runs/bargainer"))
