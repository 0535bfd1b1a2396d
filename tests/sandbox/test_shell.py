"""The shell behaves as a terminal's does, in both sandboxes."""

import gymnasium
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import play_commands
from timed_envs.sandbox.guest.terminal import Terminal


@pytest.fixture
def run_commands(toy_env_args, sandbox):
    with gymnasium.make("TimedMLEBench-v0", **toy_env_args, sandbox=sandbox) as env:
        env.reset(seed=0)
        yield lambda *commands: play_commands(env, *commands)[0]


def test_the_user_and_the_host_have_names(run_commands):
    assert run_commands("whoami; id -gn") == "agent\nagent\n"
    code = (
        "print(getpass.getuser(), *map(socket.gethostbyname, ['localhost', socket.gethostname()]))"
    )
    assert (
        run_commands(f'python3 -c "import getpass, socket; {code}"')
        == "agent 127.0.0.1 127.0.0.1\n"
    )
    assert (
        run_commands("python3 -c 'import multiprocessing as m; print(m.Lock().acquire())'")
        == "True\n"
    )


def test_a_progress_bar_shows_its_last_state(run_commands):
    reply = run_commands(
        r"""for epoch in 1 2 3; do
          for i in {1..2000}; do printf '\r\033[32m%4d/2000\033[0m [=======>    ]' $i >&2; done
          printf '\nloss 0.%d\n' $epoch
        done"""
    )
    assert reply == "".join(f"2000/2000 [=======>    ]\nloss 0.{epoch}\n" for epoch in (1, 2, 3))


def render_chunks(*chunks):
    terminal = Terminal(1000)
    for chunk in chunks:
        terminal.write(chunk)
    terminal.flush()
    return (terminal.head + terminal.tail).decode()


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ("a\r\nb\r\n", "a\nb\n"),
        ("long line\rab", "abng line"),
        ("long line\r\x1b[Kab", "ab"),
        ("12%\b\b\b99%", "99%"),
        ("outer 1\ninner 9\x1b[A\router 2\n\x1b[2K\rdoné", "outer 2\ndoné"),
        ("\x1b]0;title\x07\x1b[?25l\x1b[1;31mred\x1b[0m\x1b[2J", "red"),
    ],
)
@given(data=st.data())
def test_controls_are_rendered_wherever_the_stream_is_split(stream, expected, data):
    encoded = stream.encode()
    index = data.draw(st.integers(0, len(encoded)))
    assert render_chunks(encoded[:index], encoded[index:]) == expected


@given(st.lists(st.sampled_from([*b"\x1b[]\r\n\b9AKGC;m\xff\xc3x"]), max_size=60).map(bytes))
def test_no_stream_crashes_the_terminal(stream):
    assert render_chunks(stream, b"\x07\r\x1b[99B\n\x1b[2Kend").endswith("end")


def test_validate_is_an_ordinary_program(run_commands):
    assert (
        run_commands("validate || echo no")
        == "submission.csv is not valid. There is no submission.csv.\nno\n"
    )
    assert run_commands("cp data/sample_submission.csv submission.csv && validate") == (
        "submission.csv is valid.\n"
    )
    assert run_commands("cd /tmp; timeout 30 sh -c 'validate & validate; wait' | wc -l") == "2\n"
    assert run_commands("timeout 0.001 validate; validate").endswith("is valid.\n")


def test_no_script_changes_the_options_of_the_next(run_commands):
    script = (
        "mkdir -p out; echo a >out/f; echo b >out/f; grep -q z out/f; false | true\n"
        'echo "$? $unset"\n'
        'readonly N=1; words="p q"; for w in $words; do echo $w out/*; done; echo none*\n'
        "stat -c %a out/f; head -c 9999 /dev/zero >out/g; validate >/dev/null; rm -r out; echo $N"
    )
    expected = "0 \np out/f\nq out/f\nnone*\n644\n1\n"
    for earlier_script in [
        "true",
        "set -euo pipefail",
        "set -xvfC",
        "shopt -s failglob",
        "IFS=,",
        "PATH=data/train.csv",
        "umask 777",
        "ulimit -f 1; ulimit -n 300",
        "trap 'exit 1' ERR; trap 'echo traced' DEBUG",
        "exec >log 2>&1",
        "mkdir gone; cd gone; rmdir ../gone",
        "set -e; readonly N=2; IFS=,; exit 3",
    ]:
        assert run_commands(earlier_script, script) == expected, earlier_script


def test_an_exit_trap_runs_when_its_script_ends(run_commands):
    assert (
        run_commands("trap 'echo cleanup $?' EXIT; x=kept; false") == "cleanup 1\n[Exit status 1]"
    )
    assert run_commands("exit") == "[No output]"
    assert run_commands("echo $x") == "kept\n"
