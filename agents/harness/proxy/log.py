"""A proxy run's directory: closed conversations in the log, and open ones in journals."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from timed_envs import journal
from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.jsonl import open_log
from timed_envs.records import EPISODES_FILE, FORMAT, Episode, read_episodes, read_lines
from timed_envs.run_directory import lock_run_directory, mark_report_stale, write_atomically

_FIXED_SETTINGS = "wrappers", "cutoff", "grace"  # an episode has a label for each of the others


class ConversationLog:
    """Each conversation is an episode, whose seed is its number in the directory."""

    def __init__(self, directory: Path) -> None:
        self._directory, self._path = directory, directory / EPISODES_FILE
        with open_log(self._path, read_episodes) as append_line:
            for line in list(journal.read_unlogged_lines(directory, self._read_seeds())):
                append_line(f"{line.decode()}\n")  # left by a proxy that was killed
        journal.clear_journals(directory)
        self._seeds = itertools.count(max(self._read_seeds(), default=-1) + 1)

    def allocate_seed(self) -> int:
        """Return the seed of a new conversation."""
        return next(self._seeds)

    def append_progress(self, episode: Episode, first_turn: int) -> None:
        """Journal an open conversation. `episode` has its turns from `first_turn` on."""
        journal.append_entry(self._directory, episode.seed, FORMAT, first_turn, episode.to_line())

    def append_episode(self, episode: Episode) -> None:
        """Store a closed conversation."""
        with self._path.open("a") as log:
            log.write(episode.to_line())
        self.discard_episode(episode.seed)
        mark_report_stale(self._directory)

    def discard_episode(self, seed: int) -> None:
        """Delete an open conversation's journal."""
        journal.get_path(self._directory, seed).unlink(missing_ok=True)

    def reopen_episode(self, episode: Episode) -> None:
        """Move a conversation from the log back to a journal."""
        self.append_progress(episode, 0)
        lines = (line + b"\n" for line, e in read_lines(self._path) if e.seed != episode.seed)
        write_atomically(self._path, b"".join(lines))

    def _read_seeds(self) -> set[int]:
        return {episode.seed for episode in read_episodes(self._path)}


@contextmanager
def open_conversation_log(directory: Path, config: ProxyConfig) -> Iterator[ConversationLog]:
    """Lock `directory`. One that holds a proxy run takes more, with any budget and condition."""
    with lock_run_directory(
        directory,
        config,
        env_ids=[],
        result_patterns=[EPISODES_FILE, journal.PATTERN],
        list_conflicts=lambda old, new: [
            name for name in _FIXED_SETTINGS if old[name] != new[name]
        ],
    ):
        yield ConversationLog(directory)
