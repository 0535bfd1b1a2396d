import pytest
from hypothesis import given
from hypothesis import strategies as st

from timed_envs.parsing import parse_command, parse_shell


@pytest.mark.parametrize(
    "reply",
    [
        "REASONING: It may hold mail.\nACTION: open mailbox",
        "REASONING: It may hold mail.\r\nACTION: open mailbox\r\n",
        "reasoning: the best action: look inside\naction: open mailbox.",
        "**REASONING:** Mail.\n\n**ACTION:** open mailbox",
        "**Action**: `open mailbox`",
        "**ACTION: open mailbox**",
        "ACTION: **open mailbox**",
        "### Action\nopen mailbox",
        "- Reasoning: mail\n- Action: \u201copen mailbox\u201d",
        "1. REASONING: mail\n2. ACTION: [open mailbox]",
        "ACTION:\n```text\nopen mailbox\n```",
        "```\nREASONING: mail\nACTION: open mailbox\n```",
        "REASONING: Mail. ACTION: open mailbox",
        "ACTION: open mailbox REASONING: mail",
        "ACTION\uff1aopen mailbox",
        "ACTION: open mailbox (to see what is in it)",
        'ACTION: "open mailbox" - it may hold mail',
        "<think>ACTION: north?\nNo.</think>\nACTION: open mailbox",
        "ACTION: north?</think>open mailbox",
        'ACTION: north\nNo, the sign says "stop</think>\nACTION: open mailbox',
        "ACTION: north\nNo, wait 'til later</think>ACTION: open mailbox",
        "ACTION: <one command>\nREASONING: mail\nACTION: open mailbox",
        "ACTION: open mailbox\nYou see a leaflet.\nACTION: take leaflet",
        '{"reasoning": "mail", "action": "open mailbox"}',
        '{\n  "action": "open mailbox",\n  "reasoning": "mail"\n}',
        "<action>open mailbox</action>",
        "open mailbox",
        "> open mailbox",
        "REASONING: It may hold mail.\nopen mailbox",
        "I think I will type `open mailbox` now.",
    ],
)
def test_the_command_is_extracted_from_each_reply_format(reply):
    assert parse_command(reply) == "open mailbox"


@pytest.mark.parametrize("command", ['say "hello"', "n. e. open window", "time elapsed", "quit"])
def test_a_command_is_not_truncated(command):
    assert parse_command(f"REASONING: Why not?\nACTION: {command}") == command


@pytest.mark.parametrize("reply", ["", "<think>ACTION: quit", "REASONING: I might quit", "ACTION:"])
def test_a_reply_without_a_command_gives_an_empty_one(reply):
    assert parse_command(reply) == ""


@given(st.lists(st.sampled_from(["ACTION", ":", "\n", "*", "`", '"', "<think>"]) | st.text()))
def test_any_reply_gives_at_most_one_line(parts):
    assert len(parse_command("".join(parts)).splitlines()) <= 1


@pytest.mark.parametrize(
    ("reply", "command", "timeout"),
    [
        (
            "REASONING: look\nTIMEOUT: 5\nACTION:\n```bash\nls -l *.csv\n```\nDone.",
            "ls -l *.csv",
            5,
        ),
        ("**Timeout:** 2 minutes\n**Action:** `head data/train.csv`", "head data/train.csv", 120),
        ("ACTION: cd ..\nThen:\n```bash\nrm x\n```", "cd ..", None),
        ("ACTION: cat >a <<'E'\nx\nE", "cat >a <<'E'\nx\nE", None),
        ("Let me see.\r\n```\r\nls\r\npwd\r\n```", "ls\npwd", None),
        ("````sh\ncat <<E\n```\ntimeout: 3\nE\n````", "cat <<E\n```\ntimeout: 3\nE", None),
        ("```python\nprint(1)\n```", "python3 - <<'END_OF_PYTHON'\nprint(1)\nEND_OF_PYTHON", None),
        ("<think>```\nno\n```</think>TIMEOUT: 0\nACTION: quit", "quit", None),
        ("validate", "validate", None),
        ("I would remove the file.", "", None),
        ("ACTION:\n```bash\nrm -r models/ol", "", None),
        ("ACTION: cat >a <<'E'\nx\nE\nThat saves it.", "cat >a <<'E'\nx\nE", None),
        ("ACTION: cat >a <<'E'\nx", "", None),
        ("ACTION: cd data &&\nls\nDone.", "cd data &&\nls", None),
        ("ACTION:\ncd data\nrm x", "", None),
        ("ACTION:\nls\nTIMEOUT: 3", "ls", 3),
        ("```yaml\ncommand: rm x\n```\nTo look:\n```bash\nls\n```", "ls", None),
        ("Last time:\n```bash\nrm x\n```\nNow:\n```bash\nls\n```", "", None),
        ("```\nREASONING: look\nACTION: ls\n```", "ls", None),
        ("ACTION: echo '</think>' >a", "echo '</think>' >a", None),
    ],
)
def test_the_command_and_timeout_are_extracted_from_a_shell_reply(reply, command, timeout):
    assert parse_shell(reply) == (command, timeout)


@pytest.mark.parametrize(
    "command",
    [
        *("-14", "- 14", "2**10", "2**3**2", '{"a": 1}', '{"action": 1}', "[0.5, -1]", "[1]"),
        *("5 - 3", "a - b", "10 // 3", "2 * (3 + 4)", "sin (x)", "5!", "3.", ".5", "#fff", "*"),
        *("x > 3", ">= 3", "<3", "__init__", "_private", "snake_case_", "\\boxed{42}", "C#"),
        *(
            "(1, 2)",
            "a*b*c",
            "[a, b]",
            '"a" + "b"',
            "1,2,",
            "--help",
            "Hello, world!",
            "n!",
            "...",
            "{}",
        ),
    ],
)
@pytest.mark.parametrize(
    "template", ["ACTION: {}", "REASONING: So.\n**ACTION:** {}\n", "Action: `{}`", "ACTION:\n{}"]
)
def test_symbols_in_a_command_are_kept_as_written(command, template):
    assert parse_command(template.format(command)) == command


@given(st.text("0123456789+-*/(){}[]<>=,.!# ", min_size=1).map(lambda text: f"1{text}".strip()))
def test_any_expression_is_kept_as_written(expression):
    assert parse_command(f"ACTION: {expression}") == expression


@pytest.mark.parametrize(
    "script",
    [
        "cat >job.yaml <<'END'\ncommand: rm submission.csv\nEND",
        "cat >notes.md <<'END'\nTo train:\n```\npython fit.py\n```\nEND\necho saved",
        "cat >a <<-END\n\tACTION: rm x\n\tTIMEOUT: 3\n\t</think>\n\tEND",
        'echo "To train:\n```\npython fit.py\n```\n" >notes.md',
        "ACTION=delete\necho $((1 << 3)) # it's 8",
    ],
)
@pytest.mark.parametrize("lead", ["I will save the job for later.\n", "ACTION:\n", ""])
def test_a_script_is_run_whole_whatever_it_contains(script, lead):
    assert parse_shell(f"{lead}```bash\n{script}\n```") == (script, None)


@given(
    st.lists(
        st.sampled_from(["```", "```bash", "ACTION: rm x", "<think>", "</think>", "it's", "x"])
    )
)
def test_no_heredoc_body_changes_which_script_is_run(lines):
    script = "\n".join(["cat >a <<'END'", *lines, "END", "echo saved"])
    assert parse_shell(f"ACTION:\n```bash\n{script}\n```\nDone.")[0] == script
