"""What the SFT and GRPO trainers share: their configs' defaults, and safeguards."""

import dataclasses
from pathlib import Path
from typing import Any, cast

import torch

from timed_envs.agents.llm.hf.linear import has_bf16
from timed_envs.redaction import protect_secrets
from timed_envs.validation import validate_choice


def build_trl_config[T](kind: type[T], name: str, settings: dict[str, Any]) -> T:
    """Return a `kind` with `settings`, whose defaults suit the hardware."""
    field_names = [field.name for field in dataclasses.fields(cast(Any, kind)) if field.init]
    for key in settings:
        validate_choice(f"{name} setting", key, field_names)
    has_gpu = torch.cuda.is_available()
    defaults = {"use_cpu": not has_gpu, "bf16": has_bf16(), "activation_checkpointing": has_gpu}
    # In bfloat16 a CPU keeps a kernel for each shape, so with every length its memory would grow.
    cpu_padding = 128 if settings.get("bf16", defaults["bf16"]) else None
    return kind(
        **{**defaults, "pad_to_multiple_of": "auto" if has_gpu else cpu_padding, **settings}
    )


class TrainerSafeguards:
    """A mixin that keeps a TRL trainer from storing a secret or overwriting `README.md`."""

    args: Any

    def __init__(self, *, model: Any, args: Any, **kwargs: Any) -> None:
        if hasattr(model.config, "vision_config") and args.ddp_find_unused_parameters is None:
            args.ddp_find_unused_parameters = True  # no image reaches its vision encoder
        for field in dataclasses.fields(args):  # each checkpoint has a pickle of them
            if isinstance(value := getattr(args, field.name, None), str | dict):
                setattr(args, field.name, protect_secrets(value, field.name))
        super().__init__(model=model, args=args, **kwargs)  # type: ignore[call-arg]

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        if not Path(self.args.output_dir, "README.md").exists():
            super().create_model_card(*args, **kwargs)  # type: ignore[misc]
