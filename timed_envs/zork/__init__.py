"""Zork I and the other games that Jericho knows, on an isolated emulator."""

import sys

if sys.platform == "win32":
    raise OSError("Jericho's games need Linux or macOS. On Windows, use WSL.")

from timed_envs.zork.env import TimedJericho, TimedZork
from timed_envs.zork.stories import ZORK1, Story

__all__ = ["ZORK1", "Story", "TimedJericho", "TimedZork"]
