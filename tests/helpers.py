import csv
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest

from timed_envs import Reply, TimedEnv, register
from timed_envs.agents import Agent, ModelError
from timed_envs.cli.main import main
from timed_envs.mle import Competition

ROOT = Path(__file__).parent.parent
FORMAT_1 = ROOT / "tests/fixtures/format-1"
SMOLLM_NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
HANG_COMMANDS = [  # in Zork I, two containers then contain each other, and `g` never returns
    *("n", "n", "u", "take egg", "d", "s", "e", "open window", "w", "take all", "open sack"),
    *("open bottle", "take all from sack", "w", "take sword", "open egg with sword"),
    *("take canary", "put sack in egg", "put egg in sack"),
]
TOY_COMPETITION = Competition("toy", "rmse")
needs_opencode = pytest.mark.skipif(not shutil.which("opencode"), reason="opencode is not on PATH")


def play_commands(env, *commands):
    """Play `commands`, and return the last step's text and info."""
    for command in commands:
        observation, _, _, _, info = env.step(command)
    return observation["text"], info


def play_outcomes(env, *commands):
    return [env.step(command)[4]["outcome"] for command in commands]


def start_python(code, **kwargs):
    return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, **kwargs)


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"The condition was still false after {timeout} s"
        time.sleep(0.02)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def list_zork_workers():
    """Return this process's emulator workers. One may end at any time, once it is idle."""
    return [
        process
        for process in psutil.process_iter(["ppid", "cmdline"])
        if process.info["ppid"] == os.getpid() and "worker.serve" in str(process.info["cmdline"])
    ]


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


class ScriptedAgent(Agent):
    """Plays the given commands, raises the given exceptions, and then quits."""

    def __init__(self, *commands):
        self.commands = iter(commands)

    def act(self, observation, info):
        command = next(self.commands, "quit")
        if isinstance(command, Exception):
            raise command
        return command


def read_table(directory, name):
    """Return the rows of one of a report's CSV files."""
    with (directory / "report" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def run_command(command, directory, *arguments):
    """Return the exit status of `timed-envs COMMAND ARGUMENTS --out DIRECTORY`."""
    return main([*command.split(), *map(str, arguments), "--out", str(directory)])


def hash_files(directory):
    return {path: hash(path.read_bytes()) for path in directory.rglob("*") if path.is_file()}


def format_submit_command(a=1, b=2, c=3):
    """Return a command that submits to the toy competition. The defaults are the labels."""
    return f"printf 'id,y\\na,{a}\\nb,{b}\\nc,{c}\\n' >submission.csv"


class SlowAgent(ScriptedAgent):
    """Sleeps for 3 ms on each turn."""

    def __init__(self):
        super().__init__("north", "look", "south")

    def act(self, observation, info):
        time.sleep(0.003)
        return super().act(observation, info)


class FailingAgent(ScriptedAgent):
    def prepare(self, env, seed):
        if str(seed) in os.environ["FAILING_SEEDS"].split():
            self.commands = iter([ModelError("The server is down")])


@contextmanager
def serve_json(respond, request_headers=None):
    """Yield the base URL of a loopback server.

    `respond` maps a request's JSON to a status, a content type and a body. A status of None closes
    the connection. Each request's headers are appended to the list `request_headers`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if request_headers is not None:
                request_headers.append(self.headers)
            status, content_type, body = respond(json.loads(request or "null"))
            if status:
                self.send_response(status)
                self.send_header("Content-Type", content_type)
                self.send_header("Retry-After-Ms", "1")
                self.end_headers()
                self.wfile.write(body.encode())

        do_GET = do_POST

    with serve_handler(Handler) as url:
        yield url


@contextmanager
def serve_handler(handler_class):
    """Yield the base URL of a loopback server, which logs nothing."""
    handler_class.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()  # or its thread would spin on the closed socket


class LifecycleEnv(TimedEnv):
    """Appends a line to `log_path` when it is constructed and when it is closed."""

    def __init__(self, log_path, variant=0, **kwargs):
        super().__init__(**kwargs)
        self.log_path = log_path
        self.log_event("made")

    def log_event(self, event):
        with open(self.log_path, "a") as file:
            print(event, file=file)

    def begin(self, options):
        return Reply("Hello.")

    def play(self, command):
        return Reply("Yes.")

    def close(self):
        self.log_event("closed")


register("LifecycleEnv-v0", LifecycleEnv)
