"""TRL's real client and trainer, against a mock of the server, which needs a GPU."""

import json

import pytest
import torch
from trl.generation import vllm_client, vllm_generation

from tests.helpers import serve_json
from timed_envs.agents.llm.hf.model import load_pretrained
from timed_envs.cli.main import main


@pytest.fixture
def server(small_model_directory, monkeypatch):
    model, _ = load_pretrained(str(small_model_directory))
    events = []

    def build_response(request):
        if request is None:
            mode = {"model_config": {"logprobs_mode": "processed_logprobs"}}
            return {"data": [{"id": "policy"}], "vllm_config": mode}
        events.append(request)
        (prompt,), ids, logprobs = request["prompt"], [], []
        while len(ids) < request["max_tokens"] and not set(ids) & set(request["stop_token_ids"]):
            with torch.no_grad():
                probabilities = model(torch.tensor([prompt + ids])).logits[0, -1].softmax(-1)
            ids.append(probabilities.multinomial(1).item())
            logprobs.append(probabilities[ids[-1]].log().item() - 2)  # as if it were stale
        tokens = {"tokens": [f"token_id:{i}" for i in ids], "token_logprobs": logprobs}
        tokens["top_logprobs"] = [None] * len(ids)
        return {"choices": [{"prompt_token_ids": prompt, "token_ids": ids, "logprobs": tokens}]}

    for module in vllm_client, vllm_generation:
        monkeypatch.setattr(module, "is_vllm_available", lambda **_: True)
    monkeypatch.setattr(vllm_client.VLLMClient, "_check_weight_transfer", lambda *_: None)
    monkeypatch.setattr(
        vllm_generation.VLLMGeneration, "sync_weights", lambda _: events.append("sync")
    )
    with serve_json(
        lambda request: (200, "application/json", json.dumps(build_response(request)))
    ) as url:
        yield url.removesuffix("/v1"), events


def test_each_turn_is_a_request_and_the_servers_logprobs_correct_the_loss(
    server, write_config, tmp_path
):
    url, events = server
    config = write_config(grpo={"use_vllm": True, "vllm_server_base_url": url, "learning_rate": 0})
    assert main(["train", config, "--out", str(tmp_path / "out")]) == 0
    assert events[0] == "sync"
    assert events.count("sync") == 4  # before each of two steps and two evaluations
    assert all(r["top_p"] == 1 and r["top_k"] == 0 for r in events if r != "sync")
    state = json.loads((tmp_path / "out/trainer_state.json").read_text())
    logged = next(line for line in state["log_history"] if "loss" in line)
    assert logged["sampling/sampling_logp_difference/mean"] == pytest.approx(2, abs=1e-3)
    assert logged["sampling/sampling_logp_difference/max"] == pytest.approx(2, abs=1e-3)
    assert logged["sampling/importance_sampling_ratio/max"] == 3  # truncated, from e squared
