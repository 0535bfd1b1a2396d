import os
import re

import pytest

from tests.reasoning.helpers import (
    list_questions,
    make_env,
    write_doubling_questions,
    write_rows,
)
from timed_envs.reasoning import files, generated

CLEAN_TEXT = '{"question": "Caf\u00e9\u2028?", "answer": 0.10}\n{"question": "B", "answer": "x"}\n'


def test_consecutive_seeds_cover_a_file_once_at_any_budget(tmp_path):
    path = write_doubling_questions(tmp_path, 7)
    questions = list_questions(make_env(path), range(100, 107))
    assert sorted(questions) == [f"Double {n}" for n in range(7)]
    assert list_questions(make_env(str(path), budget=99), range(100, 107)) == questions


def test_an_index_selects_a_question_and_an_unseeded_reset_takes_the_next(tmp_path):
    env = make_env(write_doubling_questions(tmp_path, 7))
    assert env.reset(seed=1, options={"index": 6, "question": None})[0]["text"] == "Double 6"
    assert [env.reset()[0]["text"] for _ in range(2)] == ["Double 0", "Double 1"]
    with pytest.raises(ValueError, match="index must be a whole number from 0 to 6"):
        env.reset(options={"index": 7})


@pytest.mark.parametrize(
    "data",
    [
        CLEAN_TEXT.encode(),
        CLEAN_TEXT.encode("utf-8-sig"),
        CLEAN_TEXT.encode("utf-16"),
        CLEAN_TEXT.encode("utf-16-be"),
        CLEAN_TEXT.replace("\n", "\r\n").encode(),
        CLEAN_TEXT.replace("\n", "\r").encode(),
        ("\n" + CLEAN_TEXT.replace("\n", "\n \n")).encode(),
        CLEAN_TEXT.rstrip().encode(),
    ],
    ids=["clean", "bom", "utf-16", "utf-16-be", "crlf", "cr", "blank-rows", "no-last-newline"],
)
def test_encodings_and_line_endings_make_no_difference(tmp_path, data):
    (path := tmp_path / "questions.jsonl").write_bytes(data)
    env = make_env(path)
    assert list_questions(env, range(3)) == ["Caf\u00e9\u2028?", "B", "Caf\u00e9\u2028?"]
    assert env.step(".1\nquit")[1] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b'{"question": "C", "answer": 12', "one complete JSON object"),
        (b'{"problem": "C", "answer": 1}', "'question' is missing, and the row has ['problem'"),
        (b'{"question": "C", "answer": null}', "answer must be"),
        (b'{"question": "C", "answer": NaN}', "answer must be"),
        (b'{"question": "C", "answer": [1, 2]}', "answer must be"),
        (b'{"question": " ", "answer": 1}', "question must be"),
        (b"[1]", "must be a JSON object"),
        (b'{"question": "Caf\xe9", "answer": 1}', "save the file as UTF-8"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_number(tmp_path, line, message):
    (path := tmp_path / "questions.jsonl").write_bytes(f"{CLEAN_TEXT}\n".encode() + line)
    with pytest.raises(ValueError, match=f"line 4.*{re.escape(message)}"):
        make_env(path)


def test_a_file_is_parsed_again_only_if_it_changes(tmp_path, monkeypatch):
    path = write_doubling_questions(tmp_path, 1)
    make_env(path)
    with monkeypatch.context() as patch:
        patch.delattr(files, "_read_questions")
        make_env(path)
    path.write_text(path.read_text().replace("Double", "Triple"))
    os.utime(path, ns=(0, 0))
    assert list_questions(make_env(path), [0]) == ["Triple 0"]


def test_splits_partition_a_file_and_keep_duplicates_together(tmp_path):
    texts = [text for n in range(50) for text in (f"Double {n}", f"double  {n}")]
    path = write_rows(tmp_path / "q.jsonl", [{"question": text, "answer": 1} for text in texts])
    train, test = (
        {*list_questions(make_env(path, split=s), range(100))} for s in ("train", "test")
    )
    assert sorted([*train, *test]) == sorted(texts)
    assert not {text.split()[1] for text in train} & {text.split()[1] for text in test}
    assert 10 <= len(test) <= 30


def test_splits_of_a_task_with_few_questions_share_none():
    config = {"max_terms": 2, "max_digits": 1}
    train, test = (
        {*list_questions(make_env("chain_sum", dataset_args=config, split=split), range(200))}
        for split in ("train", "test")
    )
    assert 20 < len(test) < len(train) < 200
    assert not train & test


def test_neighbouring_seeds_have_different_questions():
    env = make_env("gcd")
    assert len({*list_questions(env, range(100))}) == 100
    assert env.reset(options={"index": 3})[0]["text"] == env.reset(seed=3)[0]["text"]


def test_an_empty_split_is_refused(tmp_path):
    with pytest.raises(ValueError, match="split='test' is empty"):
        make_env(write_doubling_questions(tmp_path, 1), split="test")
    env = make_env("lcm", dataset_args={"min_value": 1, "max_value": 2}, split="test")
    with pytest.raises(ValueError, match="split='test' is empty"):
        env.reset(seed=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dataset": "chainsum"}, "Did you mean 'chain_sum'"),
        ({"dataset": "missing.jsonl"}, "missing.jsonl is not a file"),
        ({"dataset": "survo"}, "several solutions"),
        ({"dataset": 3}, "dataset must be"),
        ({"dataset": "gcd", "dataset_args": {"digits": 3}}, "invalid for 'gcd'.*digits"),
        ({"dataset": "gcd", "dataset_args": {"min_numbers": 0}}, "invalid for 'gcd'.*min_numbers"),
        ({"dataset_args": {"seed": 3}}, "must not set 'seed'"),
        ({"dataset": "a.jsonl", "dataset_args": {"size": 3}}, "a.jsonl is a file"),
        ({"split": "validation"}, "Unknown split"),
    ],
)
def test_invalid_arguments_are_refused_by_make(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_env(**arguments)


def test_reset_options_replace_the_question_without_generating_one(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(generated, "_generate_question")
        patch.delattr(generated, "_validate_config")
        env = make_env()
        assert env.reset(options={"question": "None?", "answer": 0})[0]["text"] == "None?"
        assert env.unwrapped.reference_answer == "0"
        assert env.step("0\nquit")[1] == 1
    assert "arithmetic" in env.reset()[0]["text"]
    for options in {"question": "Q"}, {"answer": 1}, {"question": "Q", "answer": 1, "index": 0}:
        with pytest.raises(ValueError, match="must be given together"):
            env.reset(options=options)
