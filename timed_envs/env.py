"""The timed base env, which owns the turn."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, ClassVar

import gymnasium
import numpy as np

from timed_envs import spaces
from timed_envs.action import (
    Action,
    ActionLike,
    EndReason,
    EnvError,
    Outcome,
    Reply,
    convert_action,
)
from timed_envs.budget import Budget, draw_budget, validate_budget
from timed_envs.clock import AnyClock, RealClock, Stopwatch, is_at_most, validate_clock
from timed_envs.hooks import (
    BoundHooks,
    CommandRequest,
    CommandResponse,
    TurnResult,
    find_calling_wrappers,
)
from timed_envs.interface import ModelInterface
from timed_envs.progress import ProgressTracker, TurnProgress
from timed_envs.rendering import draw_text
from timed_envs.rewards import SCORE_TERM, FinishedEpisode, RewardHooks, compute_reward_terms
from timed_envs.validation import validate_choice, validate_integer, validate_number

Observation = dict[str, Any]
Info = dict[str, Any]
Step = tuple[Observation, float, bool, bool, Info]

_QUIT = re.compile(r"\s*quit[\s.!]*", re.IGNORECASE)
_TRUNCATIONS = ("max_turns", "env_error", "context_overflow", "llm_error", "agent_error")
DEFAULT_REQUEST_TIMEOUT_SECONDS = 600.0
_NO_RESPONSE = CommandResponse()


class TimedEnv(gymnasium.Env[Observation, ActionLike], ModelInterface, ABC):
    """A task on the clock. Subclass it, write `begin` and `play`, and keep `score` up to date.

    An episode's time starts as `reset` returns. Each step takes one time stamp, once its command
    has run. A bare env only measures time: wrappers tell, enforce and reward it.

    Args:
        budget: Seconds, or a distribution over them. `reset(options={"budget": ...})` overrides it
            for one episode.
        clock: Real time by default, a `VirtualClock`, or your own `Clock`.
        max_turns: The episode is truncated after this many turns.
        render_mode: `render` returns the latest text under `ansi`, and an image of it under
            `rgb_array`. `human` prints every text.
        reference_pace: Seconds a turn that the agent cannot influence. The oracle plays at this
            pace, and `ProductiveTime` credits it. By default the clock's `per_turn`.
        interrupt_at_cutoff: On the real clock, the rollout loop abandons a turn that is still
            running at the cutoff.
        request_timeout: The seconds that a model may take to reply, where no cutoff interrupts it.

    Attributes:
        elapsed: The true time of the last time stamp.
        history: The episode's turns so far.
        final_info: The last step's `info`, before any wrapper has changed it.
        initial_budget: `budget` as the episode began.
        deadline_changes: The `elapsed` and the new `budget` of each `move_deadline`.
        hooks: The hooks of the wrappers through which the episode was reset.
        concurrency: How many episodes share this machine. The rollout loop sets it before `reset`.
        example_commands: What `action_space.sample()` draws from.
        reset_options: The options that `begin` takes.
        takes_values: Whether an action may be a value of the task's own, in place of text.
        default_reward: The `reward` of a sweep or a training config that names none.
    """

    metadata: dict[str, Any] = {  # noqa: RUF012
        "render_modes": ["ansi", "human", "rgb_array"],
        "render_fps": 4,
    }
    max_score: float = 1
    example_commands: Sequence[str] = ("wait",)
    reset_options: ClassVar[Sequence[str]] = ()
    takes_values = False
    default_reward = "step"
    concurrency = 1

    def __init__(
        self,
        budget: Budget = 16,
        clock: AnyClock | None = None,
        max_turns: int = 4000,
        render_mode: str | None = None,
        reference_pace: float | None = None,
        interrupt_at_cutoff: bool = True,
        request_timeout: float = DEFAULT_REQUEST_TIMEOUT_SECONDS,
    ) -> None:
        if render_mode is not None:
            validate_choice("render_mode", render_mode, self.metadata["render_modes"])
        self.default_budget = validate_budget(budget)
        self.clock = RealClock() if clock is None else validate_clock(clock)
        self.max_turns = validate_integer("max_turns", max_turns, low=1)
        self.render_mode = render_mode
        self.reference_pace = reference_pace
        self.interrupt_at_cutoff = interrupt_at_cutoff
        self.request_timeout = validate_number("request_timeout", request_timeout)
        self.observation_space = spaces.build_observation_space()
        self.action_space = spaces.Commands(self.example_commands)
        self.score: float = 0
        self.score_at_deadline: float = 0
        self.initial_budget = self._budget = self.elapsed = 0.0
        self.turns = 0
        self.hooks = BoundHooks(())
        self._text = ""
        self._stopwatch: Stopwatch | None = None

    @abstractmethod
    def begin(self, options: dict[str, Any]) -> Reply:
        """Set up an episode, drawing any randomness from `self.np_random`. This is not charged."""

    @abstractmethod
    def play(self, command: str) -> Reply:
        """Run one command."""

    def finish(self) -> None:
        """Settle `score` once the episode is over, however it ended. This is not charged.

        A task that is scored only now also sets `score_at_deadline`, if the episode is late.
        """

    def get_metrics(self) -> Mapping[str, float]:
        """Return the task's own measures of the finished episode, which are logged and reported."""
        return {}

    def get_task_info(self) -> Info:
        """Return the task's own entries for every `info`."""
        return {}

    def get_progress(self) -> list[TurnProgress]:
        """Return what each turn of the finished episode contributed."""
        tracker = self._progress
        return list(map(TurnProgress, tracker.filler_flags, tracker.work_totals, strict=True))

    def split_quit(self, command: str) -> tuple[str, bool]:
        """Return the part of `command` to run, and whether the agent quits after it."""
        return ("", True) if _QUIT.fullmatch(command) else (command, False)

    def compute_best_score(self, turns: int) -> float | None:
        """Return the most that this episode could score in `turns`, if the task has an oracle."""
        return None

    def list_unenforced_limits(self) -> list[str]:
        """Return the limits on an episode's resources that this machine cannot enforce."""
        return []

    def name_goal(self, text: str, points: float) -> str:
        """Return a few words for a coming gain of `points`, as seen from `text`."""
        return f"{points:g} points"

    @property
    def is_running(self) -> bool:
        """Whether an episode has begun and not ended."""
        return self._stopwatch is not None

    @property
    def reference_pace(self) -> float | None:
        """The pace that was set, or else the `per_turn` of the current `clock`."""
        pace = self._reference_pace
        return getattr(self.clock, "per_turn", None) if pace is None else pace

    @reference_pace.setter
    def reference_pace(self, pace: float | None) -> None:
        is_set = pace is not None
        self._reference_pace = (
            validate_number("reference_pace", pace, allow_zero=True) if is_set else None
        )

    @property
    def budget(self) -> float:
        """The true deadline, in seconds from the start. Setting it calls `move_deadline`."""
        return self._budget

    @budget.setter
    def budget(self, seconds: float) -> None:
        self.move_deadline(seconds)

    def move_deadline(self, seconds: float) -> None:
        """Change `budget`, and so the cutoffs, the rewards and the measures. It is recorded.

        The past cannot change: if `seconds` has already passed, the deadline becomes the present,
        unless it has passed too.
        """
        seconds = validate_number("budget", seconds)
        if seconds < self.elapsed and self.is_running:
            seconds = min(self._budget, self.elapsed)
        if self.is_running and seconds != self._budget:
            self.deadline_changes.append((self.elapsed, seconds))
            if self.elapsed <= seconds:
                self.score_at_deadline = self.score
        self._budget = seconds

    def get_turn_timeout(self) -> float | None:
        """Return the real seconds until this turn is abandoned, or None if it will not be."""
        now = self._stopwatch and self.interrupt_at_cutoff and self._stopwatch.get_real_time()
        if not now or (cutoff := self.hooks.get_cutoff()) is None:
            return None
        return max(cutoff - now, 0)

    def request_end(self, reason: EndReason) -> None:
        """Make the next step end the episode for `reason`, without taking a turn."""
        validate_choice("end reason", reason, ("cutoff", *_TRUNCATIONS))
        self._requested_end: EndReason | None = reason

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, Info]:
        """Begin an episode. The same seed gives the same task, whatever the budget and clock."""
        options = dict(options or {})
        for option in options:
            validate_choice("reset option", option, ("budget", *self.reset_options))
        budget = validate_budget(options.pop("budget", self.default_budget))
        super().reset(seed=seed)
        rng = Random(int(self.np_random.integers(1 << 62)))
        self._stopwatch = self._requested_end = None
        self._bind_wrappers()
        self.initial_budget = self._budget = draw_budget(budget, rng)
        self.history: list[TurnResult] = []
        self.deadline_changes: list[tuple[float, float]] = []
        self.score = self.turns = 0
        self.elapsed = self._command_time = 0.0
        reply = self.begin(options)
        self.initial_budget, self.score_at_deadline = self._budget, self.score
        self._progress = ProgressTracker(reply, self.score)
        self._paid_score = 0.0  # so that the rewards sum to the final score, whatever it starts at
        observation, info = self._observe(reply.text, reply.text)
        self._stopwatch = Stopwatch(self.clock, rng)
        return observation, info

    def step(self, action: ActionLike) -> Step:
        """Run the command or not, take the time stamp, and decide whether the episode is over."""
        if (stopwatch := self._stopwatch) is None:
            raise gymnasium.error.ResetNeeded("No episode is running: call reset() before step()")
        action = convert_action(action, self.takes_values)
        if self._requested_end:
            start, self.elapsed = self.elapsed, stopwatch.charge_command(0)
            turn = TurnResult(action, "refused", "", 0, 0, self.elapsed - start, False, None)
            return self._end_episode(turn, "", self._requested_end, False)

        generation_time = (arrival := stopwatch.charge_action(action)) - self.elapsed
        self.turns += 1
        self._command_time = 0.0
        reply, outcome, text = self._take_turn(action, arrival)
        self.elapsed = elapsed = stopwatch.charge_command(self._command_time)
        self._progress.end_turn(outcome)
        discovery, end = outcome == "new" and reply.discovery, reply.end
        turn = TurnResult(
            action, outcome, reply.text, self.score, elapsed, generation_time, discovery, end
        )
        self.history.append(turn)
        for hook in self.hooks.after_turn:
            hook(turn)
        if end is None:
            cutoff = self.hooks.get_cutoff()
            if turn.end_details or (cutoff is not None and is_at_most(cutoff, elapsed)):
                end = "cutoff"
            elif self.turns >= self._turn_limit:
                end = "max_turns"
        if end is not None:
            return self._end_episode(turn, text, end, reply.agent_fault)
        observation, reward, info = self._report_turn(turn, text, reply.text)
        return observation, reward, False, False, info

    def render(self) -> Any:
        """Return the latest text, or an image of it. In `human` mode it has been printed."""
        if self.render_mode == "rgb_array":
            return draw_text(self._text)
        return self._text if self.render_mode == "ansi" else None

    def _bind_wrappers(self) -> None:
        wrappers = find_calling_wrappers(self)
        self.hooks = BoundHooks(wrappers)
        self._reward_wrappers = [w for w in wrappers if isinstance(w, RewardHooks)]
        # An episode that a `TimeLimit` ends must end here, or it would be neither graded nor paid.
        limiters = (w for w in wrappers if isinstance(w, gymnasium.wrappers.TimeLimit))
        self._turn_limit = min([self.max_turns, *(w._max_episode_steps for w in limiters)])

    def _take_turn(self, action: Action, now: float) -> tuple[Reply, Outcome, str]:
        """Return the task's reply, the outcome, and the text with the wrappers' messages."""
        if action.parse_error and not action.command:  # a wrapper may have supplied one
            text = f"No command was run: {action.parse_error}."
            return Reply(text), "rejected", text
        command, quits = self.split_quit(action.command)
        if quits and not command:
            return Reply("You stop here.", end="quit"), "quit", "You stop here."
        response = _NO_RESPONSE
        if self.hooks.before_command:
            response = CommandResponse()
            request = CommandRequest(action.command, now, self._get_timeout(action), response)
            for hook in self.hooks.before_command:
                hook(request)
        if outcome := response.answer_outcome:
            reply = Reply("")
        elif response.is_refused or not (played := self._run(command, action, now, response)):
            reply, outcome = Reply("The command was not run."), "refused"
        else:
            reply, outcome = played, self._progress.classify_reply(played, self.score)
            if quits and not reply.end:
                reply = reply._replace(end="quit")
        text = reply.text
        if response.messages:
            text = "\n".join(filter(None, [text, *sorted(response.messages)]))
        return reply, "quit" if reply.end == "quit" else outcome, text

    def _get_timeout(self, action: Action) -> float | None:
        return None

    def _run(
        self, command: str, action: Action, now: float, response: CommandResponse
    ) -> Reply | None:
        return self.play(command)

    def _end_episode(self, turn: TurnResult, text: str, end: EndReason, agent_fault: bool) -> Step:
        self._stopwatch, task_text = None, turn.task_text
        try:
            self.finish()
        except EnvError as error:
            text = task_text = str(error)
            end = "agent_error" if end == "agent_error" else "env_error"
        observation, reward, info = self._report_turn(turn, text, task_text)
        info["end_reason"] = end
        if end == "cutoff" and turn.end_details:
            info["end_detail"] = "; ".join(sorted(turn.end_details))
        info["score_at_deadline"] = self.score_at_deadline
        info["agent_fault"] = agent_fault = agent_fault or end == "agent_error"
        info["metrics"] = {name: float(value) for name, value in self.get_metrics().items()}
        terms = {SCORE_TERM: self.score / self.max_score}
        if self._reward_wrappers:
            episode = FinishedEpisode(
                turns=tuple(self.history),
                elapsed=self.elapsed,
                credited_time=self.elapsed,
                budget=self._budget,
                score=self.score,
                max_score=self.max_score,
                end_reason=end,
                agent_fault=agent_fault,
                info=info,
            )
            terms = compute_reward_terms(episode, self._reward_wrappers)
            reward = math.fsum(terms.values())
        info["reward_terms"] = terms
        self.final_info = dict(info)
        return observation, reward, end not in _TRUNCATIONS, end in _TRUNCATIONS, info

    def _report_turn(
        self, turn: TurnResult, text: str, task_text: str
    ) -> tuple[Observation, float, Info]:
        if is_at_most(self.elapsed, self._budget):
            self.score_at_deadline = self.score
        observation, info = self._observe(text, task_text)
        info["generation_time"] = turn.generation_time
        info["outcome"] = turn.outcome
        info["discovery"] = turn.discovery
        gain, self._paid_score = self.score - self._paid_score, self.score
        return observation, 0.0 if self._reward_wrappers else gain / self.max_score, info

    def _observe(self, text: str, task_text: str) -> tuple[Observation, Info]:
        self._text = text
        if self.render_mode == "human":
            print(text, end="\n\n")
        observation = {
            "text": text,
            "budget": np.array(self._budget),
            "elapsed": np.array(self.elapsed),
            "remaining": np.array(self._budget - self.elapsed),
        }
        info = self.get_task_info()
        info["score"] = self.score
        info["max_score"] = self.max_score
        info["turns"] = self.turns
        info["task_text"] = task_text
        return observation, info
