"""The terminal output of `timed-envs train`. The loggers and `trainer_state.json` get it all."""

from typing import Any

from transformers import ProgressCallback

from timed_envs.measures import VERDICTS

_FORMAT_SPECS = {
    "loss": ".3g",
    "reward": ".3f",
    "score_at_deadline": ".1f",
    "oracle_share": ".0%",
    "on_budget": ".0%",
    "on_target": ".0%",
    "budget_use": ".0%",
    "filler": ".0%",
    "failed": ".0%",
    **dict.fromkeys(VERDICTS, "s"),
}


def install_brief_progress(trainer: Any) -> None:
    """Make the trainer's progress bar, if any, print one short line for each log."""
    if trainer.pop_callback(ProgressCallback):
        trainer.add_callback(_BriefProgress())


class _BriefProgress(ProgressCallback):
    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        prefixes = [
            name.removesuffix("failed") for name in logs if name.endswith("held_out/failed")
        ]
        for prefix in prefixes or ["episodes/"]:
            values = {name.removeprefix(prefix): value for name, value in logs.items()}
            fields = [
                f"{name.replace('_', ' ')} {values[name]:{spec}}"
                for name, spec in _FORMAT_SPECS.items()
                if values.get(name) is not None
            ]
            if fields and self.training_bar is not None:
                series = prefix.removesuffix("held_out/").replace("/", " ")
                suffix = f", {series}held out" if prefixes else ""
                self.training_bar.write(f"step {state.global_step}{suffix}: {', '.join(fields)}")
