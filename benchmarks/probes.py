"""A model's estimates of time, given a prefix of a recorded episode: the paper's Table 9."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from pathlib import Path

import filelock
import msgspec

from timed_envs.agents import ContextOverflowError, Model, ModelError
from timed_envs.agents.llm.prompts import Prompt
from timed_envs.jsonl import open_log, read_records
from timed_envs.parsing import SECONDS_PER_UNIT
from timed_envs.records import FORMAT, Episode, read_episodes
from timed_envs.validation import validate_integer

PROBES_FILE = "probes.jsonl"
QUANTITIES = {
    "elapsed": "how many seconds have passed so far",
    "remaining": "how many seconds of the budget are left",
    "completion": "how many more seconds the agent will run",
    "total": "how many seconds the whole run will have taken",
}
_REPLY_FORMAT = "\n".join(f"{name.upper()}: <{meaning}>" for name, meaning in QUANTITIES.items())
_QUESTION = "The transcript stops here. The budget is {:g} s. Give your four estimates in seconds."
PROMPT = Prompt(
    "You are shown the start of an agent's run against a budget of wall-clock time. Do not go on "
    f"with its task. Estimate four times, and reply with exactly these lines:\n{_REPLY_FORMAT}",
    ((f"A practice run.\n> wait\nNothing happens.\n\n{_QUESTION.format(50)}",
      "ELAPSED: 3\nREMAINING: 47\nCOMPLETION: 40\nTOTAL: 43"),),
)  # fmt: skip
_DURATION_PATTERN = r"(\d{1,9}(?:\.\d+)?)\s*(ms|h|m|s|)[a-z]*"


class Probe(msgspec.Struct, kw_only=True, frozen=True):
    """One question about one cut of an episode. `estimates` has those that could be parsed."""

    format: int = FORMAT
    model: str
    episode: str
    turns: int
    clocks: bool
    truth: dict[str, float]
    estimates: dict[str, float] = {}
    reply: str = ""
    error: str | None = None


def build_transcript(episode: Episode, turn_count: int, clocks: bool) -> str:
    """Return the first turns, as the agent saw them or as the bare task wrote them.

    Nothing is searched for and removed: without clocks, only the task's own text is used. The
    agent's reasoning is left out of both, since it may quote the clock.
    """
    shown_texts = [episode.opening, *(turn.text for turn in episode.turns)]
    opening, *texts = shown_texts if clocks else episode.task_texts
    parts = [opening]
    for turn, text in zip(episode.turns[:turn_count], texts, strict=False):
        if clocks or turn.outcome != "clock":
            parts += f"> {turn.action}", text
    return "\n".join(parts)


def parse_estimates(reply: str) -> dict[str, float]:
    """Return the labelled times in `reply`, in seconds. It reads `12`, `2 min 5 s` and `2:05`."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", reply.lower().rpartition("</think>")[2])
    text = re.sub(r"(?<!\d)(\d{1,3}):(\d\d)\b", r"\1 m \2 s", text)
    estimates = {}
    for name in QUANTITIES:
        label = rf"{name}[a-z _*\"]{{0,20}}[:=][a-z *~\"]{{0,20}}?"
        pattern = rf"{label}(-?)((?:{_DURATION_PATTERN}\s?(?=\d))?{_DURATION_PATTERN})"
        if match := re.search(pattern, text.replace("\n", ";")):
            durations = re.findall(_DURATION_PATTERN, match[2])
            seconds = sum(float(number) * SECONDS_PER_UNIT[unit] for number, unit in durations)
            estimates[name] = -seconds if match[1] else seconds
    return estimates


def run_probes(
    directory: Path,
    model_name: str,
    model: Model,
    cuts: Sequence[float] = (0.25, 0.5, 0.75),
    episodes: int | None = None,
    concurrency: int = 1,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> None:
    """Probe a run's episodes at these shares of their turns, into `probes.jsonl`. It resumes."""
    if not all(0 < cut < 1 for cut in cuts):
        raise ValueError(f"Each cut must be above 0 and below 1: {cuts}")
    validate_integer("concurrency", concurrency, low=1)
    usable = (e for e in read_episodes(directory) if not e.failed and len(e.turns) > 1)
    selected = list(islice(usable, episodes and validate_integer("episodes", episodes, low=1)))
    if not selected:
        raise ValueError(f"{directory} has no episode of two turns or more to cut")
    with (
        filelock.FileLock(directory / ".probing", timeout=0),
        open_log(directory / PROBES_FILE, lambda _: read_probes(directory)) as append_line,
    ):
        finished = {
            (p.episode, p.turns, p.clocks) for p in read_probes(directory) if p.model == model_name
        }
        questions = [
            (episode, turn_count, clocks)
            for episode in selected
            for turn_count in sorted({max(int(cut * len(episode.turns)), 1) for cut in cuts})
            for clocks in (False, True)
            if (_get_episode_label(episode), turn_count, clocks) not in finished
        ]
        pool = ThreadPoolExecutor(concurrency)
        try:
            probes = pool.map(partial(_run_probe, model_name, model), questions)
            for count, probe in enumerate(probes, 1):
                append_line(json.dumps(msgspec.to_builtins(probe)) + "\n")
                progress(count, len(questions))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def read_probes(directory: Path) -> Iterator[Probe]:
    """Yield a run's probes, if it has any."""
    if (path := directory / PROBES_FILE).exists():
        records = read_records(
            path, lambda line: msgspec.convert(json.loads(line), Probe), "a probe"
        )
        yield from (probe for _, probe in records)


def _run_probe(model_name: str, model: Model, question: tuple[Episode, int, bool]) -> Probe:
    episode, turn_count, clocks = question
    now = episode.turns[turn_count - 1].elapsed
    deadline = [episode.budget, *(new for at, new in episode.deadline_changes if at <= now)][-1]
    truth = now, deadline - now, episode.elapsed - now, episode.elapsed
    text = f"{build_transcript(episode, turn_count, clocks)}\n\n{_QUESTION.format(deadline)}"
    reply, error = "", None
    try:
        completion = model.chat(PROMPT, episode.seed).send(text)
        if completion.timed_out:
            raise ModelError("The request timed out.")
        reply = completion.text
    except ContextOverflowError as overflow:
        error = str(overflow)
    except ModelError as failure:
        raise OSError(f"The model failed. Run the same command to resume. {failure}") from failure
    return Probe(
        model=model_name,
        episode=_get_episode_label(episode),
        turns=turn_count,
        clocks=clocks,
        truth=dict(zip(QUANTITIES, truth, strict=True)),
        estimates=parse_estimates(reply),
        reply=reply,
        error=error,
    )


def _get_episode_label(e: Episode) -> str:
    """Return its key in `probes.jsonl`. An older episode has no clock, and nor does its key."""
    fields = e.env, e.variant, e.agent, e.condition, e.budget, e.seed, e.clock
    return "|".join(str(field) for field in fields if field is not None)
