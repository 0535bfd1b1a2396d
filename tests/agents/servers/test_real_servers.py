"""llama.cpp's server and `transformers serve`."""

import shutil
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import anthropic
import openai
import pytest

from tests.agents.servers.gguf_model import write_model
from tests.agents.servers.mock import RecordingShell
from tests.helpers import SMOLLM_NAME, find_free_port, run_command, wait_until
from timed_envs import VirtualClock
from timed_envs.agents import Sampling, load_agent, play_episode
from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.agents.harness.proxy.relay import serve_proxy
from timed_envs.benchmarks.speed.llama_cpp import post_json, start_llama_server
from timed_envs.measures import measure
from timed_envs.records import read_episodes
from timed_envs.wrappers import Cutoff, apply_condition
from timed_envs.wrappers.testing import ScriptedTask

ENDLESS_THINKING = Sampling(thinking=True, thinking_tokens=1_000_000)


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    if not (program := shutil.which("llama-server")):
        pytest.skip("llama-server is not on PATH")
    write_model(path := tmp_path_factory.mktemp("gguf") / "model.gguf")
    with start_llama_server(program, str(path), "-t", "1", "-np", "1", "-c", "200000") as url:
        yield url


@pytest.fixture(scope="module")
def transformers_serve():
    port, program = find_free_port(), Path(sys.executable).with_name("transformers")
    command = [program, "serve", SMOLLM_NAME, "--dtype", "float32", "--host", "127.0.0.1"]
    with subprocess.Popen([*command, "--port", str(port)]) as server:

        def is_listening():
            assert server.poll() is None
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0

        try:
            wait_until(is_listening, 300)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize(
    "server", ["llama_server", pytest.param("transformers_serve", marks=pytest.mark.torch)]
)
def test_a_sweep_plays_zork_in_real_time(server, request, story_path, tmp_path):
    run = f"run --env TimedZork-v0 --env-arg max_turns=2 --agent openai:{SMOLLM_NAME} --budget 300"
    run += " --episodes 2 --temperature 0 --max-tokens 24"
    assert run_command(run, tmp_path, "--base-url", f"{request.getfixturevalue(server)}/v1") == 0
    episodes = list(read_episodes(tmp_path))
    assert [(e.clock, e.end_reason, e.error) for e in episodes] == [("real", "max_turns", None)] * 2
    for first, second in (episode.turns for episode in episodes):
        assert first.raw.startswith(("REASONING:", "ACTION: north"))
        assert first.prompt_tokens > second.prompt_tokens > 0 < first.generated_tokens <= 24
        assert 0 < first.time_to_first_token < first.elapsed
    if server == "llama_server":
        assert second.text.startswith("Forest Path")
        assert second.billed_prompt_tokens > second.cached_tokens > 0


def play_on_llama_server(url, env, sampling=None):
    return play_episode(env, load_agent("openai:m", sampling, f"{url}/v1")(), 0)


def test_the_servers_slot_is_freed_at_the_cutoff(llama_server):
    episode = play_on_llama_server(llama_server, Cutoff(ScriptedTask(budget=1)), ENDLESS_THINKING)
    assert (episode.end_reason, episode.turns) == ("cutoff", [])
    assert episode.abandoned_turn.reasoning.startswith("Hmm.Hmm.")
    # Filling the context would take it many minutes.
    wait_until(lambda: not post_json(f"{llama_server}/slots", None)[0]["is_processing"], 20)


@pytest.mark.parametrize("clock", [None, VirtualClock(0.1, per_generated_token=0.01)], ids=str)
def test_thinking_is_closed_and_the_model_answers(llama_server, clock):
    env = apply_condition(ScriptedTask(budget=3, clock=clock, max_turns=1), "thinking-timeout")
    episode = play_on_llama_server(llama_server, env, ENDLESS_THINKING)
    (turn,) = episode.turns
    assert (turn.action, turn.warnings) == ("north", ())
    assert turn.reasoning == "Hmm." * turn.reasoning_tokens != ""
    assert measure(episode).on_budget or clock is None  # real time depends on the machine's load


def test_a_reply_that_the_server_cut_off_in_its_thinking_plays_nothing(llama_server):
    sampling = Sampling(thinking=True, max_tokens=20)
    (turn,) = play_on_llama_server(llama_server, RecordingShell(max_turns=1), sampling).turns
    assert (turn.action, turn.cut_off, turn.reasoning_tokens) == ("", True, 20)


def test_the_servers_context_overflow_is_recognised(llama_server):
    class LongTask(ScriptedTask):
        question = "x " * 150_000

    assert play_on_llama_server(llama_server, LongTask()).end_reason == "context_overflow"


@pytest.mark.parametrize("stream", [False, True])
def test_the_proxy_relays_each_protocol_to_llama_server(llama_server, stream, tmp_path):
    with serve_proxy(ProxyConfig(budget=60), tmp_path, f"{llama_server}/v1") as (url, key):
        client = openai.OpenAI(base_url=url, api_key=key)
        messages = anthropic.Anthropic(base_url=url, api_key=key).messages
        usage = {"stream_options": {"include_usage": True}} if stream else {}
        extra_body = {"chat_template_kwargs": {"enable_thinking": False}}
        for create, field in [
            (partial(client.chat.completions.create, **usage), "messages"),
            (client.responses.create, "input"),
            (partial(messages.create, max_tokens=9), "messages"),
        ]:
            history = [{"role": "user", "content": "Go."}]
            for _ in range(2):
                list(create(model="m", stream=stream, extra_body=extra_body, **{field: history}))
                reply = {"type": "message", "role": "assistant", "content": "ACTION: north"}
                history += reply, history[0]
        assert client.models.list().data
    episodes = list(read_episodes(tmp_path))
    assert [[turn.raw for turn in e.turns] for e in episodes] == [["ACTION: north"] * 2] * 3
    for first, second in (episode.turns for episode in episodes):
        assert second.billed_prompt_tokens > second.cached_tokens >= first.billed_prompt_tokens > 0
