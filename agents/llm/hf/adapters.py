"""PEFT adapters: loading one onto its base model, and merging it into the weights."""

from typing import Any

from torch import nn

from timed_envs.extras import require_extra


def has_adapter(model: Any) -> bool:
    """Return whether `model` is a `PeftModel`."""
    return hasattr(model, "get_base_model")


def get_base_model_name(name: str, **hub_settings: Any) -> str:
    """Return the model that the adapter `name` was trained on."""
    with require_extra("train"):
        from peft import PeftConfig

    return str(PeftConfig.from_pretrained(name, **hub_settings).base_model_name_or_path)


def load_adapter(model: Any, name: str, **hub_settings: Any) -> Any:
    """Return `model` with the adapter `name`, which can be trained further."""
    from peft import PeftModel

    return PeftModel.from_pretrained(model, name, is_trainable=True, **hub_settings)


def validate_adapter(config: Any) -> None:
    """Raise `ValueError` unless a merged model can compute what this `PeftConfig` does."""
    if config.is_prompt_learning:
        raise ValueError(f"{type(config).__name__} adds tokens, which a rollout would not have")
    for name in "alora_invocation_tokens", "arrow_config", "layer_replication", "lora_bias":
        if getattr(config, name, None):
            raise ValueError(f"An adapter with {name} cannot be merged into its model")


def merge_adapter(model: Any) -> Any:
    """Return the plain model that gives the same logits. `model` is modified."""
    if not has_adapter(model):
        return model
    base = model.get_base_model()
    embedding, head = base.get_input_embeddings(), base.get_output_embeddings()
    if any(embedding.children()) or any(head.children()):  # adapted, so they can no longer be tied
        for module in head.modules():
            if "weight" in dict(module.named_parameters(recurse=False)):
                module.weight = nn.Parameter(module.weight.detach().clone())
        base.config.tie_word_embeddings = base.config.get_text_config().tie_word_embeddings = False
    return model.merge_and_unload()
