"""What all parser games share: a move counter, a limit on commands, and chains of moves."""

import re
from abc import abstractmethod

from timed_envs.action import Reply
from timed_envs.env import Info, TimedEnv

MAX_COMMAND_CHARS = 190

_BREAK = r"[.,;!\n\r]|\b(?:then|and)\b"
# Quoted speech matches first, so that `say "stop. quit"` is not taken for a quit.
_QUIT_IN_CHAIN = re.compile(
    rf'"[^"]*"|(?P<quit>(?:^|{_BREAK})(?:[\s\0]|{_BREAK})*q(?:uit)?[\s\0]*(?=$|{_BREAK}))',
    re.IGNORECASE,
)
_CONTROLS = dict.fromkeys([*range(32), 127], " ")


class TextGame(TimedEnv):
    """A game played by typing short commands. Subclasses write `begin` and `move`."""

    moves = 0

    @abstractmethod
    def move(self, line: str) -> Reply:
        """Run one line of at most 190 printable characters."""

    def play(self, command: str) -> Reply:
        """Join the command's lines into one chain of moves, without control characters."""
        if len(command) > MAX_COMMAND_CHARS:
            limit = f"A command can have at most {MAX_COMMAND_CHARS} characters."
            return self.build_message_reply(limit, rejected=True)
        if not command.isprintable():
            lines = (" ".join(line.translate(_CONTROLS).split()) for line in command.splitlines())
            command = ". ".join(line.rstrip(".") for line in lines if line)
            if len(command) > MAX_COMMAND_CHARS:
                return self.play(command)
        return self.move(command)

    def build_message_reply(self, text: str, *, rejected: bool = False) -> Reply:
        """Return a reply that changes nothing."""
        return Reply(self.append_status(text), rejected=rejected)

    def append_status(self, text: str) -> str:
        """Return `text`, followed by the score and the moves."""
        return f"{text}\n[Score: {self.score}/{self.max_score}, Moves: {self.moves}]"

    def split_quit(self, command: str) -> tuple[str, bool]:
        """`quit` or `q` may stand anywhere in a chain. The moves before it are made."""
        if len(command) <= MAX_COMMAND_CHARS and ("q" in command or "Q" in command):
            for match in _QUIT_IN_CHAIN.finditer(command):
                if match["quit"]:
                    return command[: match.start()].strip(" \t\n\r.,;!"), True
        return command, False

    def get_task_info(self) -> Info:
        return {"moves": self.moves}
