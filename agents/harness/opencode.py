"""OpenCode as an agent. Its only tools are ours, through MCP."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import threading
from contextlib import ExitStack, suppress
from functools import partial

from timed_envs.action import Action
from timed_envs.agents.base import ModelError, refuse_token_clock
from timed_envs.agents.harness import mcp
from timed_envs.agents.harness.loopback import serve_with_key
from timed_envs.agents.harness.proxy.endpoint import ModelEndpoint
from timed_envs.agents.harness.remote import (
    ActionChannel,
    ChannelClosedError,
    RemoteAgent,
    validate_remote_env,
)
from timed_envs.agents.interruption import returns_by_cutoff
from timed_envs.agents.llm.backend import HarnessModel
from timed_envs.agents.llm.openai import OpenAIModel
from timed_envs.agents.llm.sampling import Sampling
from timed_envs.env import Info, Observation
from timed_envs.redaction import redact_text
from timed_envs.wrappers.base import AnyEnv, get_base_env

_CONTEXT_TOKENS, _MAX_REPLY_TOKENS = 131_072, 16_384
_DISABLED_FEATURES = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE"),
    *("EXTERNAL_SKILLS", "PROJECT_CONFIG", "AUTOCOMPACT"),
)
# Its system prompt describes the host, whose working directory the sandbox does not have.
_HOST_DESCRIPTION = re.compile(r"^.*\n<env>\n(?s:.*?)</env>\n?", re.MULTILINE)
# When its stdin closes, however this process exits, it kills its process group and removes $HOME.
_LAUNCH_SCRIPT = """
exec 3<&0
(trap '' TERM; read -r _ <&3; kill 0; sleep 0.5; rm -rf "$HOME"; kill -9 0) >/dev/null 2>&1 &
exec "$@" </dev/null 3<&-
"""


class OpenCode:
    """The `opencode` program, whose requests go through the proxy to `model`.

    Its limits are by default the paper's: 131,072 tokens in all, and 16,384 in a reply. An episode
    fails after `idle_timeout` seconds without a tool call, by default the run's `request_timeout`.

    Args:
        model: The name of a model on an OpenAI-compatible server, or a loaded back end.
        sampling: As for `openai:`, like `base_url`. A loaded back end has its own.
    """

    def __init__(
        self,
        model: str | HarnessModel,
        sampling: Sampling | None = None,
        base_url: str | None = None,
        idle_timeout: float | None = None,
    ) -> None:
        if not (program := shutil.which("opencode")):
            raise FileNotFoundError("opencode is not on PATH: npm install -g opencode-ai@1.19.6")
        self.program, self.idle_timeout = os.path.abspath(program), idle_timeout
        # OpenCode chooses its system prompt by the model's name.
        self._name = model if isinstance(model, str) else "policy"
        self.model = OpenAIModel(model, sampling, base_url) if isinstance(model, str) else model

    def __call__(self) -> OpenCodeAgent:
        """Return one episode's agent, which has a process of its own."""
        return OpenCodeAgent(self)

    def build_environment(
        self, home: str, tools: tuple[str, str], proxy: tuple[str, str]
    ) -> dict[str, str]:
        """Return its environment variables, without the user's settings, plugins or keys.

        `tools` and `proxy` are each a URL and its key.
        """
        limit = {
            "context": self.model.sampling.context_tokens or _CONTEXT_TOKENS,
            "output": _MAX_REPLY_TOKENS,
        }
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{proxy[0]}/v1", "apiKey": proxy[1]},
            "models": {self._name: {"limit": limit}},
        }
        server = {"type": "remote", "url": tools[0], "oauth": False, "timeout": 2**31 - 1}
        config = {
            "model": f"timed/{self._name}",
            "provider": {"timed": provider},
            "enabled_providers": ["timed"],
            "mcp": {"env": server | {"headers": {"Authorization": f"Bearer {tools[1]}"}}},
            "permission": {"*": "deny", "env_*": "allow", "doom_loop": "allow"},
            "tool_output": {"max_lines": 10**7, "max_bytes": 10**8},  # or it drops the clock line
            "share": "disabled",
            **dict.fromkeys(("snapshot", "lsp", "formatter"), False),
        }
        return {
            "PATH": os.environ.get("PATH", os.defpath),
            **{f"OPENCODE_DISABLE_{name}": "1" for name in _DISABLED_FEATURES},
            "OPENCODE_CONFIG_CONTENT": json.dumps(config),
            "HOME": home,
            "TMPDIR": home,
            "npm_config_offline": "true",
        }


class OpenCodeAgent(RemoteAgent):
    """One `opencode` process. The clock starts at its first tool call, so start-up is free."""

    def __init__(self, opencode: OpenCode) -> None:
        super().__init__(ActionChannel(), opencode.idle_timeout)
        self._opencode, self._cleanup = opencode, ExitStack()
        self._endpoint: ModelEndpoint | None = None

    def prepare(self, env: AnyEnv, seed: int) -> None:
        validate_remote_env(env, counts_tokens=True)
        self._env, self._task = env, get_base_env(env)
        self._idle_timeout = self._idle_timeout or self._task.request_timeout
        self.chat = self._opencode.model.open_harness_chat(seed)
        edit_system = partial(_HOST_DESCRIPTION.sub, "")
        self._endpoint = ModelEndpoint(
            self.chat, self._task, _MAX_REPLY_TOKENS, self._channel.close, edit_system
        )
        self._start_process(self._cleanup.enter_context(serve_with_key(self._endpoint.app)))
        # A first call of `step` also gets the opening. A model that calls nothing quits at once.
        with suppress(ChannelClosedError):
            self._pending_reply = self._channel.receive(self._idle_timeout).reply
            self._endpoint.add_replies(Action(""))  # which were before the clock started

    @returns_by_cutoff
    def act(self, observation: Observation, info: Info) -> Action:
        assert self._endpoint
        action = self._endpoint.add_replies(super().act(observation, info))
        if not self._endpoint.has_usage:
            refuse_token_clock(self._env, "the server's reply has no `usage`")
        return action

    def finish(self, observation: Observation | None) -> None:
        if self._endpoint:
            self._endpoint.close()
        super().finish(observation)
        self._cleanup.close()

    def _start_process(self, proxy: tuple[str, str]) -> None:
        server = mcp.build_server(self._env, self._channel)
        tools = self._cleanup.enter_context(mcp.serve_http(server))
        home = tempfile.mkdtemp(prefix="timed-envs-opencode-")
        command = [self._opencode.program, "run", "--format", "json", "--title", "episode"]
        process = subprocess.Popen(
            ["sh", "-c", _LAUNCH_SCRIPT, "sh", *command, mcp.format_instructions(self._env)],
            cwd=home,
            env=self._opencode.build_environment(home, tools, proxy),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        assert process.stdin
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.stdin.close)
        threading.Thread(target=self._read_events, args=(process,), daemon=True).start()

    def _read_events(self, process: subprocess.Popen[bytes]) -> None:
        """Close the channel once OpenCode fails or exits."""
        assert process.stdout
        last_output = ""
        with process.stdout as output:
            for data in output:
                text, event = redact_text(data.decode(errors="replace")), None
                with suppress(ValueError):
                    event = json.loads(text)
                match event:
                    case {"type": "error", "error": error}:
                        self._channel.close(ModelError(f"OpenCode failed: {str(error)[:500]}"))
                    case None:
                        last_output = text.strip()[:500]
        self._channel.close(
            ModelError(f"OpenCode exited with {process.wait()}. {last_output}".strip())
        )
