import pytest
from hypothesis import given
from hypothesis import strategies as st

from timed_envs.reasoning.replies import extract_answer, format_reply, parse_reply, split_quit


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        (r"First \boxed{4}, no: $\boxed {\frac{1}{\sqrt{2}}}$.", r"\frac{1}{\sqrt{2}}"),
        (r"\boxed{\{1, 2\}} and \boxed{\left\{ x \right.}", r"\left\{ x \right."),
        ("\\boxed{1 2\n3 4}", "1 2\n3 4"),
        ("\\boxed{5}\r\n\r\n**Quit.**\n", "5\nquit"),
        ("I give up.\nquit", "quit"),
        ("quit\n\\boxed{5}", "5"),
        (r"\boxed{5}, and I will not quit", "5"),
        (r"\boxed{quit}", r"\boxed{quit}"),
        ("How long has it been?\nTime elapsed", "time elapsed"),
        ("\\boxed{5}\ntime elapsed", "5"),
        (r"\boxed{4} or rather \boxed{\frac{1}{2}", ""),
        (r"\boxed{ }", ""),
        ("It is 5.", ""),
    ],
)
def test_a_reply_is_parsed_as_its_command(reply, command):
    assert parse_reply(reply) == command


@pytest.mark.parametrize(
    ("command", "reply"),
    [
        ("5", r"\boxed{5}"),
        ("quit", "quit"),
        ("5\nquit", "\\boxed{5}\nquit"),
        ("time elapsed", "time elapsed"),
        (r"\boxed{quit}", r"\boxed{quit}"),
    ],
)
def test_format_reply_is_the_inverse_of_parse_reply(command, reply):
    assert (format_reply(command), parse_reply(reply)) == (reply, command)


@given(st.lists(st.sampled_from([r"\boxed{", "{", "}", "}", "\\", " ", "\n", "5", "quit"])))
def test_any_parsed_command_survives_formatting(tokens):
    command = parse_reply("".join([r"\boxed{", *tokens]))
    assert parse_reply(format_reply(command)) == command


def test_a_boxed_command_word_is_an_answer():
    for word in "quit", "time elapsed":
        command = parse_reply(rf"\boxed{{{word}}}")
        assert (extract_answer(command), split_quit(command)[1]) == (word, False)
