"""A loopback server that streams what a test scripts."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

from tests.helpers import serve_handler
from timed_envs import VirtualClock
from timed_envs.agents import Sampling, load_agent, play_episode
from timed_envs.commands import CommandTask
from timed_envs.wrappers.testing import ScriptedTask


class RecordingShell(CommandTask):
    """Has the shell's parser and tool, and records its commands without running them."""

    def begin(self, options):
        self.commands = []
        return ScriptedTask.begin(self, options)

    def play(self, command):
        self.commands.append(command)
        return ScriptedTask.play(self, command)


@contextmanager
def serve_stream(respond):
    """Yield a server's `url`, its `requests`, and `disconnected`, which a failed write sets.

    `respond` maps a request to a status and a JSON body, with any headers, or else to an iterable
    of events (dicts), raw bytes, and seconds to sleep.
    """
    state = SimpleNamespace(requests=[], paths=[], headers=[], disconnected=threading.Event())

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            state.requests.append(request)
            state.paths.append(self.path)
            state.headers.append(self.headers)
            status, items = 200, respond(request)
            headers = {"Content-Type": "text/event-stream"} if request.get("stream") else {}
            if isinstance(items, tuple):
                status, body, headers = (*items, {"Retry-After-Ms": "1"})[:3]
                items = [json.dumps(body).encode()]
                headers = {"Content-Type": "application/json"} | headers
            try:
                self.send_response(status)
                for header in headers.items():
                    self.send_header(*header)
                self.end_headers()
                for item in items:
                    self.write_item(item)
            except OSError:
                state.disconnected.set()

        def write_item(self, item):
            if isinstance(item, dict):
                self.wfile.write(f"data: {json.dumps(item)}\n\n".encode())
            elif isinstance(item, bytes):
                self.wfile.write(item)
            else:
                time.sleep(item)

    with serve_handler(Handler) as state.url:
        yield state


def build_delta(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def build_stream(text="", finish_reason="stop", usage=None, **delta):
    events = [build_delta(content=text, **delta), build_delta(finish_reason)]
    return [*events, {"choices": [], "usage": usage}, b"data: [DONE]\n\n"]


def build_call(arguments, name="shell", **fields):
    return {"id": "call0", "function": {"name": name, "arguments": arguments}, **fields}


def build_error(message, status=400):
    return status, {"error": {"message": message}}


def play_on_mock(respond, env=None, sampling=None, **args):
    """Return an episode and its requests. A list holds the replies, after which the model quits."""
    if isinstance(respond, list):
        replies = iter(respond)

        def respond(request):
            return next(replies, None) or build_stream("ACTION: quit")

    with serve_stream(respond) as server:
        agent = load_agent("openai:m", Sampling(**sampling or {}), server.url, **args)()
        return play_episode(env or ScriptedTask(clock=VirtualClock()), agent, 0), server.requests
