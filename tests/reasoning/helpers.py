import json

import gymnasium

from timed_envs import VirtualClock

ENV_ID = "TimedReasoning-v0"


def make_env(dataset=None, **arguments):
    return gymnasium.make(ENV_ID, dataset=dataset, **{"clock": VirtualClock(1), **arguments})


def start_episode(answer="5", **arguments):
    env = make_env(**arguments)
    env.reset(seed=0, options={"question": "What is it?", "answer": answer})
    return env


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def write_doubling_questions(directory, count):
    rows = [{"question": f"Double {n}", "answer": 2 * n} for n in range(count)]
    return write_rows(directory / "questions.jsonl", rows)


def list_questions(env, seeds):
    return [env.reset(seed=seed)[0]["text"] for seed in seeds]
