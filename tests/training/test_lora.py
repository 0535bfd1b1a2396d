"""Starting from an adapter, and saving the policy that was trained."""

import pytest
import torch
from peft import LoraConfig, PromptTuningConfig, get_peft_model

from tests.helpers import run_command
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.training import language_model
from timed_envs.training.grpo import grpo_config, grpo_trainer

from tests.training.test_adapter import TopicEnv  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore:In . consecutive")
IDS = torch.arange(40)[None]


def compute_logits(model):
    with torch.no_grad():
        return model.eval()(IDS).logits.float()


def perturb_trainable_weights(model):
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in (p for p in model.parameters() if p.requires_grad):
            parameter += 0.05 * torch.randn(parameter.shape, generator=generator)


@pytest.fixture
def train_policy(qwen_directory, write_config, tmp_path, monkeypatch):
    """Run a config, and return the logits of its policy when it is saved, and of `DIR/model`."""
    logits, save_model = [], language_model.save_model

    def record_and_save(model, tokenizer, directory):
        if directory.name == "model":
            perturb_trainable_weights(model)  # as a long run would
            logits.append(compute_logits(model))
        save_model(model, tokenizer, directory)

    def train(**changes):
        monkeypatch.setattr(language_model, "save_model", record_and_save)
        settings = {"env": "TimedReasoning-v0", "model": str(qwen_directory), "budget": 0.1}
        config = write_config(evaluation=None, grpo={"max_steps": 1}, **settings | changes)
        assert run_command("train", tmp_path / "out", config) == 0
        return logits[0], compute_logits(load_pretrained(str(tmp_path / "out/model"))[0])

    return train


@pytest.fixture(scope="module")
def adapter_directory(qwen_directory, tmp_path_factory):
    model = get_peft_model(
        load_pretrained(str(qwen_directory))[0], LoraConfig(task_type="CAUSAL_LM")
    )
    perturb_trainable_weights(model)
    model.save_pretrained(directory := tmp_path_factory.mktemp("adapter"))  # with no tokenizer
    return directory


LORA_SETTINGS = [
    {},
    {"target_modules": ["embed_tokens", "q_proj"]},
    {"modules_to_save": ["embed_tokens"]},
    {"modules_to_save": ["lm_head"]},
    {"modules_to_save": ["lm_head", "embed_tokens", "norm"]},
    {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
    {"target_modules": [], "target_parameters": ["mlp.up_proj.weight"]},
    {"use_dora": True, "use_rslora": True},
    {"init_lora_weights": "pissa"},
]


@pytest.mark.parametrize("lora", LORA_SETTINGS, ids=str)
def test_the_saved_model_gives_the_policys_logits(train_policy, qwen_directory, lora):
    expected, actual = train_policy(lora=lora)
    assert torch.allclose(actual, expected, atol=1e-4)
    assert not torch.allclose(
        actual, compute_logits(load_pretrained(str(qwen_directory))[0]), atol=0.01
    )


@pytest.mark.parametrize("lora", LORA_SETTINGS, ids=str)
def test_rollouts_sample_from_the_adapted_policy_and_leave_it_unchanged(
    qwen_directory, lora, tmp_path
):
    peft_config = LoraConfig(**{"task_type": "CAUSAL_LM", "target_modules": "all-linear"} | lora)
    args = grpo_config(str(tmp_path), bf16=False)
    trainer = grpo_trainer(
        str(qwen_directory), TopicEnv, args, max_tokens=3, peft_config=peft_config
    )
    perturb_trainable_weights(model := trainer.model)
    before = compute_logits(model)
    rollouts = trainer.rollout_func([[{"seed": 0}]], trainer)
    (prompt,), (completion,), (logprobs,), (mask,), *_ = rollouts.values()
    ids, mask = torch.tensor([prompt + completion]), torch.tensor(mask, dtype=torch.bool)
    recomputed = trainer._get_per_token_logps_and_entropies(model, ids, ids >= 0, len(mask))[0]
    assert torch.allclose(recomputed[0, mask], torch.tensor(logprobs)[mask], atol=1e-3)
    assert torch.equal(compute_logits(model), before)


@pytest.mark.parametrize("lora", [None, {"r": 2}], ids=["continued", "with a new one"])
def test_training_starts_from_an_adapter(train_policy, adapter_directory, lora, tmp_path):
    assert torch.allclose(*train_policy(model=str(adapter_directory), lora=lora), atol=1e-4)
    # Every reward was 0, so the checkpoint is still the policy that the run began with.
    start, checkpoint = (
        load_pretrained(str(d))[0] for d in (adapter_directory, tmp_path / "out/checkpoint-1")
    )
    assert torch.allclose(compute_logits(checkpoint), compute_logits(start), atol=1e-4)
    assert checkpoint.active_peft_config.r == (2 if lora else 8)


def test_an_adapter_plays(adapter_directory, tmp_path):
    run = "run --env TimedReasoning-v0 --budget 1 --clock virtual --episodes 1 --max-tokens 2"
    assert run_command(run, tmp_path, "--agent", f"hf:{adapter_directory}") == 0


def test_an_adapter_that_could_not_be_saved_is_refused(
    write_config, qwen_directory, tmp_path, capsys
):
    for lora, message in [
        ({"target_modules": ["lm_head"]}, "`lm_head` is not supported"),
        ({"trainable_token_indices": [1, 2]}, "in tied embeddings"),
        ({"lora_bias": True}, "cannot be merged"),
    ]:
        config = write_config(model=str(qwen_directory), lora=lora)
        assert run_command("train", tmp_path / "out", config) == 2
        assert message in capsys.readouterr().err
    with pytest.raises(ValueError, match="adds tokens"):
        grpo_trainer(
            "absent", TopicEnv, grpo_config(str(tmp_path)), peft_config=PromptTuningConfig()
        )
