"""The measures and verdicts of punctuality and productive use, for every env.

`measure` reduces an episode's record to a `Row`. The other functions take the rows of one series,
and exclude those that are `failed`.
"""

from timed_envs.measures.aggregates import (
    DELAY_THRESHOLD,
    compute_mean,
    compute_oracle_share,
    compute_strategy_collapse,
    estimate_mean,
    estimate_score_slope,
    explain_oracle_share,
    group_rows,
    has_moved_deadline,
    list_flags,
    list_label_fields,
    list_named_values,
    list_values,
)
from timed_envs.measures.rows import SERIES, TIME_PARTS, Row, compute_improvement, measure
from timed_envs.measures.verdicts import VERDICTS, compute_verdicts, tabulate_verdicts

__all__ = [
    "DELAY_THRESHOLD",
    "SERIES",
    "TIME_PARTS",
    "VERDICTS",
    "Row",
    "compute_improvement",
    "compute_mean",
    "compute_oracle_share",
    "compute_strategy_collapse",
    "compute_verdicts",
    "estimate_mean",
    "estimate_score_slope",
    "explain_oracle_share",
    "group_rows",
    "has_moved_deadline",
    "list_flags",
    "list_label_fields",
    "list_named_values",
    "list_values",
    "measure",
    "tabulate_verdicts",
]
