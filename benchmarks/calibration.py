"""Fitting a virtual clock to episodes that were played on the real one."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from timed_envs.clock import VirtualClock
from timed_envs.measures.rows import LATENCY_MEASURES
from timed_envs.records import Episode

_MAX_ERROR_RATIO = 1.25


class Calibration(NamedTuple):
    """A clock, and its median relative error on the episodes that it was not fitted to.

    `mean_times` has a turn's `time_to_first_token`, `decode_time` and `retry_time`.
    """

    clock: VirtualClock
    fitted_count: int
    held_out_count: int
    turn_error: float
    episode_error: float
    mean_times: dict[str, float]

    @property
    def spec(self) -> str:
        """The clock, as `--clock` takes it."""
        values = dataclasses.asdict(self.clock).items()
        return "virtual:" + ",".join(f"{name}={value:.4g}" for name, value in values if value)


def fit_virtual_clock(episodes: Iterable[Episode]) -> Calibration:
    """Fit one agent's latency in those of `episodes` that ran in real time. A quarter are held out.

    Only the time to produce each action is modelled, since a virtual clock charges commands their
    real duration. Retries are left out, as a fault of the server and not its speed.
    """
    tables, agents = [], set()
    for episode in episodes:
        if episode.delay is not None and episode.turns and not episode.failed:
            agents.add(episode.agent)
            tables.append(np.array(list(_iter_turn_samples(episode))))
    if len(agents) > 1:
        raise ValueError(f"A clock fits one agent: choose from {', '.join(sorted(agents))}")
    if len(tables) < 4:
        raise ValueError(
            "Calibration needs at least 4 episodes that finished a turn in real time, and there "
            f"are {len(tables)}. A virtual clock measures no latency: record on the real one"
        )
    mean_times = dict(
        zip(LATENCY_MEASURES, np.concatenate(tables)[:, 5:].mean(axis=0).tolist(), strict=True)
    )
    held_out = tables[3::4]
    del tables[3::4]
    samples = np.concatenate(tables)
    costs = _fit_streamed_costs(samples)
    jitter = np.log(samples[:, 3] / np.maximum(samples[:, :3] @ costs, 1e-9)).std()
    turn_error, episode_error = (
        float(np.median(abs(table[:, :3] @ costs / table[:, 3] - 1)))
        for table in (np.concatenate(held_out), np.array([t.sum(axis=0) for t in held_out]))
    )
    return Calibration(
        VirtualClock(*np.append(costs, jitter)),
        len(tables),
        len(held_out),
        turn_error,
        episode_error,
        mean_times,
    )


def _iter_turn_samples(episode: Episode) -> Iterator[tuple[float, ...]]:
    """Yield each turn's counts of turns, prompt tokens and generated tokens, and its seconds.

    Then come the tokens that were streamed after the first, and the `LATENCY_MEASURES`.
    """
    turn_start = 0.0
    for turn in episode.turns:
        seconds = max(turn.elapsed - turn.tool_time - turn.retry_time - turn_start, 1e-6)
        hidden_count = 0 if turn.reasoning else turn.reasoning_tokens
        streamed_count = max(turn.generated_tokens - hidden_count - 1, 0) * (turn.decode_time > 0)
        times = (getattr(turn, name) for name in LATENCY_MEASURES)
        yield 1, turn.prompt_tokens, turn.generated_tokens, seconds, streamed_count, *times
        turn_start = turn.elapsed


def _fit_streamed_costs(samples: Any) -> Any:
    """Take a generated token's cost from the streams, and fit the other two to what is left.

    A fit of all three is returned if it is clearly better, as when a server buffers its stream.
    """
    counts, seconds, streamed_count = samples[:, :3], samples[:, 3], samples[:, 4].sum()
    joint_costs = _fit_costs(counts, seconds)
    if not streamed_count:
        return joint_costs
    token_cost = samples[:, 6].sum() / streamed_count
    costs = _fit_costs(counts * (1, 1, 0), seconds - token_cost * counts[:, 2])
    costs[2] = token_cost
    error, joint_error = (np.linalg.norm(counts @ c - seconds) for c in (costs, joint_costs))
    return (
        costs
        if error <= _MAX_ERROR_RATIO * joint_error + 0.01 * np.linalg.norm(seconds)
        else joint_costs
    )


def _fit_costs(counts: Any, seconds: Any) -> Any:
    """Return the non-negative least-squares costs: the best fit to any subset of the counts."""
    is_usable = [True, *(counts[:, 1:].std(axis=0) > 0)]  # a constant count goes into `per_turn`
    masks = (np.array(mask) * is_usable for mask in itertools.product((1, 0), repeat=3))
    fits = (np.linalg.lstsq(counts * mask, seconds)[0] * mask for mask in masks)
    non_negative_fits = (costs for costs in fits if (costs >= 0).all())
    return min(non_negative_fits, key=lambda costs: np.square(counts @ costs - seconds).sum())
