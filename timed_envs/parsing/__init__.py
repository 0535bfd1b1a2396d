"""The default parsers, which find the command in a model's reply."""

from timed_envs.parsing.game import parse_command
from timed_envs.parsing.shell import SECONDS_PER_UNIT, parse_shell
from timed_envs.parsing.thinking import remove_thinking

__all__ = ["SECONDS_PER_UNIT", "parse_command", "parse_shell", "remove_thinking"]
