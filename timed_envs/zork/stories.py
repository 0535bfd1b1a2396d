"""The download of Zork I, and the identification of story files."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from jericho.defines import BINDINGS_DICT

from timed_envs.cache import Download

ZORK1 = Download(
    "zork1.z5",
    "https://raw.githubusercontent.com/BYU-PCCL/z-machine-games/"
    "bfd7544aa1f50549fc327bd4eb3bc8144bfd80ea/jericho-game-suite/zork1.z5",
    "0ae5ac229e79094ff368b6669356444af0f35e21d862a1baaa546989085c15fd",
)

_MAX_STORY_BYTES = 1 << 20  # twice the Z-machine's limit


@dataclass(frozen=True)
class Story:
    """A story file that Jericho can score, with its walkthrough and the seed which it needs."""

    path: Path
    name: str
    walkthrough: tuple[str, ...]
    walkthrough_seed: int

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Story:
        """Identify a story by its checksum, and refuse one whose score could not be read."""
        path = Path(path).expanduser().absolute()
        if not path.is_file():
            raise FileNotFoundError(f"There is no story file at {path}")
        with path.open("rb") as file:
            digest = hashlib.md5(file.read(_MAX_STORY_BYTES), usedforsecurity=False).hexdigest()
        bindings = BINDINGS_DICT.get(digest)
        if bindings is None:
            raise ValueError(
                f"The score of {path} cannot be read: Jericho does not know this story, or this "
                "release of it. Use a file from jericho-game-suite in "
                "https://github.com/BYU-PCCL/z-machine-games."
            )
        if "." not in path.name:
            raise ValueError(f"Jericho needs an extension on {path}, as in {bindings['rom']}")
        commands = bindings["walkthrough"].split("/") if bindings.get("walkthrough") else ()
        return cls(path, bindings["name"], tuple(commands), bindings.get("seed", 1))
