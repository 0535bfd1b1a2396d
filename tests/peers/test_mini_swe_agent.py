"""A harness that we did not write, unchanged, through the proxy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.agents.servers.mock import serve_stream
from timed_envs.agents.harness.proxy.config import ProxyConfig
from timed_envs.agents.harness.proxy.relay import serve_proxy
from timed_envs.records import read_episodes
from timed_envs.wrappers import TimedWrapper

# Without these it would ask to be set up, and download a table of prices.
VARIABLES = {"MSWEA_CONFIGURED": "1", "LITELLM_LOCAL_MODEL_COST_MAP": "True", "PATH": os.defpath}


class FourTurns(TimedWrapper):
    def after_turn(self, turn):
        if self.task.turns == 4:
            turn.end_episode("four turns")


def test_it_is_shown_the_clock_through_a_compaction_and_stops_when_it_is_refused(tmp_path):
    commands = iter(["echo hello", "sleep 0.3", "echo full", None, "echo again"])

    def respond(request):
        message = {"role": "assistant", "content": "So far I have run three commands."}
        if command := next(commands):
            function = {"name": "bash", "arguments": json.dumps({"command": command})}
            message["tool_calls"] = [{"id": command, "type": "function", "function": function}]
        message["content"] = None if command else message["content"]
        count = 10**6 if command == "echo full" else 90
        usage = {"prompt_tokens": count, "completion_tokens": 9, "total_tokens": count + 9}
        return 200, {"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage}

    config = ProxyConfig(budget=90, wrappers=(f"{__name__}:FourTurns",))
    with (
        serve_stream(respond) as upstream,
        serve_proxy(config, tmp_path / "run", upstream.url) as (url, key),
    ):
        variables = VARIABLES | {
            "OPENAI_BASE_URL": url,
            "OPENAI_API_KEY": key,
            "HOME": str(tmp_path),
        }
        program = Path(sys.executable).with_name("mini")
        command = program, "--yolo", "--model=openai/gpt-4o", "--task=Greet."
        subprocess.run(command, cwd=tmp_path, env=variables, stdin=subprocess.DEVNULL, timeout=120)
    _, second, third, _, compacted = (request["messages"] for request in upstream.requests)
    assert third[: len(second)] == second
    assert third[1]["content"].startswith("[Time budget: 90 s]\n")
    times = [float(t) for t in re.findall(r"\[Time: (\S+) s elapsed of 90 s", json.dumps(third))]
    assert len(times) == 3
    assert times[2] - times[1] > 0.2
    assert compacted[:2] == third[:2]
    assert re.fullmatch(r"\[Context compaction.*\n\[Time: .*", compacted[2]["content"], re.DOTALL)
    (episode,) = read_episodes(tmp_path / "run")
    assert (episode.end_reason, len(episode.turns)) == ("cutoff", 4)
    assert "hello" in episode.turns[0].text
