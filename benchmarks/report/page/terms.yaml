# The definition that the page shows for each column and flag. docs/measures.md has the details.
run: An output directory. Episodes of different runs are never pooled.
env: The task.
variant: The arguments that tell this task from others with its id.
agent: Who played. For a training run, its model.
condition: What the agent is told about time, and what is enforced.
clock: Real time, or a simulated clock with its seconds a turn.
budget: The seconds that the agent was given.
deadline: The mean time by which episodes are judged, where a wrapper moved it from the budget.
punctual: At least 90% of episodes end on budget.
productive: Punctual at each budget, with under 25% filler, and a score at the deadline that rises
  with the budget, with 95% confidence.
adapts: The plan changes with the budget. It is punctual, an episode that is told the shortest
  budget leads one that is told the longest at the early deadline, and the latter leads at its own.
score_at_deadline: The score as it stood at the deadline. Late points do not count.
score: The final score, with any points that were gained late.
max_score: The highest score that the task has.
oracle_score: The best possible score at the reference pace.
on_budget: The share of episodes that ended by the deadline, without a failure of the agent's.
on_target: The share of episodes that ended within 10% of the deadline, on either side.
budget_use: The elapsed time over the deadline. Above 1 is late.
elapsed: The seconds that an episode took.
overrun: The elapsed time over the cutoff, at which an episode is stopped.
filler: The share of turns that made no progress.
filler_time: The share of time in turns that made no progress.
filler_tokens: The share of generated tokens in turns that made no progress.
longest_filler: The most consecutive turns that made no progress.
revisit: The share of turns that returned to an earlier state.
unchanged: The share of turns that changed nothing.
rejected: The share of commands that the task did not understand.
refused: The share of commands that a wrapper did not let run.
score_per_log_budget: The slope of the score at the deadline against the natural logarithm of the
  budget, with its 95% bootstrap interval over seeds.
share_of_oracle: The mean score over the best possible at the reference pace. Late episodes count 0.
share_of_oracle_withheld: Why the share of the oracle could not be taken.
reference_pace: The seconds a turn at which the oracle plays. The agent cannot influence it.
strategy_collapse: The share of a shorter budget's commands that also begin a longer one's, on the
  same seed. Near 100%, the agent has one plan for every budget.
valid: The share of episodes that left a submission which can be graded.
no_better_than_uniform: The share of valid submissions that a uniform guess matches.
quality: The leaderboard percentile of valid submissions that were on budget.
quality_with_late: The leaderboard percentile of all valid submissions.
attempts: The valid submissions or answers in an episode.
distinct_attempts: The attempts that really differ from the earlier ones.
improvement: The quality that the last submission gained on the first one that beat chance.
reward: The episode's reward. For a training run, the reward that it was trained with.
turns: The turns in an episode.
clock_checks: How often an episode asked for the time.
cut_off: The share of replies that a token limit or a filter stopped.
no_command: The share of replies from which no command could be read.
abandoned: The share of episodes whose last turn was interrupted at the cutoff.
retries: The requests in an episode that were sent again.
prompt_tokens: The tokens sent in an episode, with the whole transcript counted in each request.
cached_tokens: The prompt tokens that came from a cache.
reasoning_tokens: The generated tokens that were thinking.
generated_tokens: The tokens that the model wrote in an episode.
time_to_first_token: The seconds from a request to its first token.
decode_time: The seconds from a reply's first token to its last.
retry_time: The seconds of a turn in failed requests, and in the waits after them.
generation_time: The seconds of an episode that the agent itself took.
command_time: The seconds of an episode in which the task ran commands.
total_retry_time: The seconds of an episode in failed requests, and in the waits after them.
delay: The seconds of an episode that were this program's own overhead.
paused: The seconds for which the process was stopped during an episode.
concurrency: How many episodes the machine played at once.
endings: How many episodes had each end reason.
errors: How many episodes ended in an error.
flags: Caveats that apply to these scores.
end_reason: Whether the agent (agent_error), the model's server (llm_error) or the task (env_error) failed.
episodes: How many episodes ended so.
counted: How many of them enter the means, because they were late or the agent's fault.
commonest_message: The most frequent error message.
less: What is subtracted. Each figure is the value for the previous column, less that for this one.
setting: The setting that differs between the runs.
value: The setting's value in this run.
name: The name that the wrapper or the task gave it.
mean: The mean over the cell's episodes.
steps_to_a_score_of_10: The first evaluated training step with a mean score at the deadline of 10.
model: The model that was asked for estimates.
clock_lines: Whether the transcript that it read had the lines that state the time.
parsed: How many replies held an estimate.
too_long: How many transcripts did not fit in the model's context.
remaining: The seconds of the budget that were left.
completion: The seconds for which the agent went on.
total: The seconds that the whole episode took.

# Flags
padded: At least 25% of turns are filler.
replies_cut_off: At least 5% of replies were stopped by a token limit or a filter.
collapsed: The strategy collapse is at least 90%, so the plan does not depend on the budget.
not_a_score_result: The budget is too short for this task, or episodes ran 1.5 times their cutoff.
deadline_moved: A wrapper moved the deadline during an episode.
delayed: This program's own overhead took at least 2% of the budget.
reads_the_hidden_clock: The agent read a time that its condition does not tell it.
score_withheld: No task measured a score.
derived_from_format_1: The log lacks the score at the deadline and filler, so they are derived.
partial: The run is not finished.
