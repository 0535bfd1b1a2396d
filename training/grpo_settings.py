"""What each field of TRL's `GRPOConfig` means for rollouts that are whole episodes."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled
from trl.trainer.grpo_config import GRPOConfig

APPLIED = frozenset(
    """
    bf16 cast_lm_head_to_fp32 chat_template_kwargs eval_strategy generation_batch_size
    max_completion_length model_init_kwargs num_generations num_generations_eval seed
    steps_per_generation temperature trust_remote_code use_cpu use_vllm vllm_mode
    vllm_server_base_url vllm_server_host vllm_server_port vllm_server_timeout
    """.split()  # noqa: SIM905
)
"""These take effect in the rollouts."""

LEFT_TO_TRL = frozenset(
    """
    beta delta disable_dropout entropy_coef entropy_coef_delta entropy_coef_max entropy_coef_min
    entropy_target epsilon epsilon_high importance_sampling_level loss_type
    multi_objective_aggregation neftune_noise_alpha num_iterations off_policy_mask_threshold
    ref_model_mixup_alpha ref_model_sync_steps reward_weights router_aux_loss_coef
    sapo_temperature_neg sapo_temperature_pos scale_rewards sync_ref_model top_entropy_quantile
    use_adaptive_entropy use_bias_correction_kl vespo_k_neg vespo_k_pos vespo_lambda_neg
    vespo_lambda_pos vllm_group_port vllm_importance_sampling_cap vllm_importance_sampling_clip_max
    vllm_importance_sampling_clip_min vllm_importance_sampling_correction
    vllm_importance_sampling_mode

    adam_beta1 adam_beta2 adam_epsilon average_tokens_across_devices gradient_accumulation_steps
    learning_rate lr_scheduler_kwargs lr_scheduler_type max_grad_norm max_steps num_train_epochs
    optim optim_args optim_target_modules per_device_train_batch_size warmup_steps weight_decay

    activation_checkpointing activation_checkpointing_kwargs bf16_full_eval fp16 fp16_full_eval
    full_determinism gradient_checkpointing gradient_checkpointing_kwargs liger_kernel_config
    pad_to_multiple_of tf32 torch_compile torch_compile_backend torch_compile_mode
    torch_empty_cache_steps use_cache use_liger_kernel

    accelerator_config ddp_backend ddp_broadcast_buffers ddp_bucket_cap_mb
    ddp_find_unused_parameters ddp_static_graph ddp_timeout deepspeed local_rank

    dataloader_drop_last dataloader_multiprocessing_context dataloader_num_workers
    dataloader_persistent_workers dataloader_pin_memory dataloader_prefetch_factor
    ignore_data_skip shuffle_dataset

    batch_eval_metrics do_eval do_predict do_train eval_accumulation_steps eval_delay
    eval_do_concat_batches eval_on_start eval_steps eval_use_gather_object greater_is_better
    include_for_metrics load_best_model_at_end metric_for_best_model per_device_eval_batch_size
    prediction_loss_only

    debug disable_tqdm include_num_input_tokens_seen log_completions log_completions_hub_repo
    log_level log_level_replica log_multimodal log_on_each_node log_unique_prompts
    logging_first_step logging_nan_inf_filter logging_steps logging_strategy
    num_completions_to_print project report_to run_name skip_memory_metrics trackio_bucket_id
    trackio_space_id trackio_static_space_id

    enable_jit_checkpoint hub_always_push hub_model_id hub_private_repo hub_revision hub_strategy
    hub_token output_dir push_to_hub restore_callback_states_from_checkpoint resume_from_checkpoint
    save_on_each_node save_only_model save_steps save_strategy save_total_limit
    """.split()  # noqa: SIM905
)
"""These concern the loss, optimiser, hardware, data, evaluation, logs and checkpoints alone."""

_SHARDED = "episodes take their turns independently, so each process needs the whole model"
_REFUSALS = {
    "rollouts use the temperature alone, as the loss does": (
        "top_p top_k min_p repetition_penalty generation_kwargs vllm_structured_outputs_regex"
    ),
    "rollouts have their own batching and cache": (
        "cache_implementation use_transformers_continuous_batching use_transformers_paged "
        "transformers_continuous_batching_config"
    ),
    "it is for a colocated vLLM, and rollouts use a server: set it there": (
        "vllm_enable_sleep_mode vllm_gpu_memory_utilization vllm_max_model_length vllm_model_impl "
        "vllm_tensor_parallel_size"
    ),
    _SHARDED: "fsdp fsdp_config parallelism_config ds3_gather_for_generation",
    "it would drop whole episodes for one reply": "mask_truncated_completions",
    "an episode has turns, not tool calls: set the env's max_turns": "max_tool_calling_iterations",
    "it would remove the columns that describe an episode": "remove_unused_columns",
    "it could separate the episodes of a group": "auto_find_batch_size dataloader_in_order",
    "GRPO ignores it": (
        "data_seed label_names label_smoothing_factor length_column_name train_sampling_strategy"
    ),
}
REFUSED = {name: reason for reason, names in _REFUSALS.items() for name in names.split()}
"""These must keep their defaults, for the reason given."""


def validate_grpo_settings(settings: Mapping[str, Any]) -> None:
    """Raise `ValueError` for a value that rollouts would ignore, or could not run under."""
    for field in dataclasses.fields(GRPOConfig):
        value = settings.get(field.name, field.default)
        if field.name in REFUSED and value != field.default and (value or field.default):
            raise ValueError(f"{field.name}={value!r} is refused: {REFUSED[field.name]}")
    if os.environ.get("ACCELERATE_USE_FSDP", "").lower() == "true" or is_deepspeed_zero3_enabled():
        raise ValueError(f"FSDP and DeepSpeed's ZeRO stage 3 are refused: {_SHARDED}")
    if settings.get("use_vllm") and settings["vllm_mode"] != "server":
        raise ValueError("Episodes send their turns independently, which needs vllm_mode='server'")
    if settings.get("temperature") == 0:
        raise ValueError("temperature must be above 0, or a group's episodes would be identical")
