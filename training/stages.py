"""The settings of a run's first stages: its model, its demonstrations and their SFT."""

from typing import Any, Literal

import msgspec

from timed_envs.registry import Component
from timed_envs.validation import validate_integer, validate_number

MAX_TEACHER_EPISODES = 500_000
_TEACHER_DEFAULTS = {"episodes": 2000, "hindsight": None, "goals": False}
_SMALL_MODEL_DEFAULTS = {
    "ignore": (),
    "width": 128,
    "layers": 3,
    "window": 64,
    "rope_theta": 100.0,
    "smooth_numbers": False,
}
_SMALL_MODEL_LEARNING_RATE = 2e-3
_SFT_SETTINGS_THAT_TREES_REPLACE = frozenset(
    {"packing", "packing_strategy", "padding_free", "max_length", "pad_to_multiple_of"}
    | {"shuffle_dataset", "dataset_kwargs", "remove_unused_columns"}
)


class HindsightConfig(msgspec.Struct, kw_only=True, frozen=True):
    """What is made of each seed.

    Attributes:
        tries: The teacher's rollouts.
        budgets: The whole demonstrations.
        edges: The demonstrations of one turn at which two plans diverge.
        turns: The demonstrations of any one turn.
        shared_turns: A seed's rollouts share up to this many first turns, which are not
            demonstrated. Its plans then start from states that no good plan would reach.
        spread: Give each rollout a budget of its own, which suits a teacher that reads the clock.
        selection: A demonstration is the best prefix of any rollout (`each-budget`), of the rollout
            with the highest score (`longest-budget`), or of a random one (`none`).
    """

    tries: int = 32
    budgets: int = 6
    edges: int = 0
    turns: int = 0
    shared_turns: int = 0
    spread: bool = False
    selection: Literal["each-budget", "longest-budget", "none"] = "each-budget"

    def __post_init__(self) -> None:
        validate_integer("tries", self.tries, low=1)
        validate_integer("edges", self.edges)
        validate_integer("turns", self.turns)
        validate_integer("shared_turns", self.shared_turns)
        validate_integer("budgets", self.budgets, low=0 if self.turns else 1)


class ModelConfig(msgspec.Struct, kw_only=True, frozen=True):
    """A model, `pretrained` or else built from nothing, and what it is fine-tuned on.

    `teachers` replaces `teacher` on the envs that it names. `demonstrations` are JSONL files.
    With `tree_tokens`, SFT packs them into rows of that length, which share common prefixes.
    """

    pretrained: str | None = None
    teacher: str | Component | None = None
    teachers: dict[str, str | Component] = {}
    demonstrations: str | tuple[str, ...] = ()
    episodes: int | None = None
    hindsight: HindsightConfig | None = None
    goals: bool | str | None = None
    ignore: tuple[str, ...] | None = None
    width: int | None = None
    layers: int | None = None
    window: int | None = None
    rope_theta: float | None = None
    smooth_numbers: bool | None = None
    learning_rate: float | None = None
    tree_tokens: int | None = None
    sft: dict[str, Any] = {}

    def __post_init__(self) -> None:
        has_teacher = bool(self.teacher or self.teachers)
        if not (has_teacher or self.demonstrations):
            raise ValueError("A model with settings needs a `teacher`, or `demonstrations`")
        self._set_defaults(_TEACHER_DEFAULTS, has_teacher, "without a `teacher`")
        self._set_defaults(_SMALL_MODEL_DEFAULTS, not self.pretrained, "with `pretrained`")
        if self.learning_rate is not None:
            validate_number("learning_rate", self.learning_rate)
        elif not self.pretrained:
            msgspec.structs.force_setattr(self, "learning_rate", _SMALL_MODEL_LEARNING_RATE)
        if self.tree_tokens is not None:
            validate_integer("tree_tokens", self.tree_tokens, low=1)
            if names := self.sft.keys() & _SFT_SETTINGS_THAT_TREES_REPLACE:
                raise ValueError(f"model.sft.{min(names)} has no effect with tree_tokens")
        if has_teacher:
            validate_integer("episodes", self.episodes, low=1, high=MAX_TEACHER_EPISODES)
        if not self.pretrained:
            for name in "layers", "window":
                validate_integer(name, getattr(self, name), low=1)
            validate_number("rope_theta", self.rope_theta)
            if validate_integer("width", self.width, low=1) % 8:
                raise ValueError(f"width must be a multiple of 8, not {self.width}")

    def _set_defaults(self, defaults: dict[str, Any], applies: bool, situation: str) -> None:
        for name, default in defaults.items():
            if getattr(self, name) is None and applies:
                msgspec.structs.force_setattr(self, name, default)
            elif getattr(self, name) is not None and not applies:
                raise ValueError(f"model.{name} has no effect {situation}")

    def list_files(self) -> tuple[str, ...]:
        """Return the paths in `demonstrations`."""
        files = self.demonstrations
        return (files,) if isinstance(files, str) else files
