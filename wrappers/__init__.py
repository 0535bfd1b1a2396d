"""What the agent is told about time, what is enforced, and what is rewarded."""

from timed_envs.hooks import CommandRequest, GenerationLimits, TurnResult
from timed_envs.rewards import FinishedEpisode, RewardTerm
from timed_envs.wrappers.base import OpeningNote, RewardWrapper, TextWrapper, TimedWrapper
from timed_envs.wrappers.clocks import (
    AutoClock,
    BudgetNotes,
    ClockTool,
    GenerationTime,
    StateBudget,
    TurnCountEstimate,
)
from timed_envs.wrappers.commands import ClampTimeout, Heartbeat, RefuseOverrun
from timed_envs.wrappers.conditions import CONDITIONS, WRAPPERS, Condition, apply_condition
from timed_envs.wrappers.cutoff import Cutoff
from timed_envs.wrappers.numeric import DiscreteCommands, NumericObservations
from timed_envs.wrappers.productive import Novelty, ProductiveTime
from timed_envs.wrappers.setup import REWARDS
from timed_envs.wrappers.submission import Improvement, SubmissionReward
from timed_envs.wrappers.thinking import ThinkingTimeout
from timed_envs.wrappers.time_reward import SHAPES, TimeReward
from timed_envs.wrappers.visibility import HideTime

__all__ = [
    "CONDITIONS",
    "REWARDS",
    "SHAPES",
    "WRAPPERS",
    "AutoClock",
    "BudgetNotes",
    "ClampTimeout",
    "ClockTool",
    "CommandRequest",
    "Condition",
    "Cutoff",
    "DiscreteCommands",
    "FinishedEpisode",
    "GenerationLimits",
    "GenerationTime",
    "Heartbeat",
    "HideTime",
    "Improvement",
    "Novelty",
    "NumericObservations",
    "OpeningNote",
    "ProductiveTime",
    "RefuseOverrun",
    "RewardTerm",
    "RewardWrapper",
    "StateBudget",
    "SubmissionReward",
    "TextWrapper",
    "ThinkingTimeout",
    "TimeReward",
    "TimedWrapper",
    "TurnCountEstimate",
    "TurnResult",
    "apply_condition",
]
