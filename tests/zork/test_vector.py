import gymnasium
import psutil
import pytest

from tests.helpers import HANG_COMMANDS, has_exited, list_zork_workers, wait_until
from timed_envs.wrappers import AutoClock


@pytest.fixture(params=["sync", "async"])
def make_envs(request, story_path):
    """Return a factory of two vectorised games, and check that `close` leaves no process."""
    created = []

    def make(**arguments):
        arguments |= {"vectorization_mode": request.param, "wrappers": [AutoClock]}
        created.append(gymnasium.make_vec("TimedZork-v0", 2, **arguments))
        return created[-1]

    wait_until(lambda: not list_zork_workers())
    existing = set(psutil.Process().children(recursive=True))
    yield make
    processes = set(psutil.Process().children(recursive=True)) - existing
    workers = [process for process in processes if str(story_path) in process.cmdline()]
    parents = {worker.parent() for worker in workers} - {psutil.Process()}
    for envs in created:
        envs.close()
    assert (len(workers), len(parents)) == (2, 2 if request.param == "async" else 0)
    wait_until(lambda: all(map(has_exited, [*workers, *parents])), 20)


def test_wrappers_a_step_limit_and_autoreset_apply_to_each_game(make_envs):
    envs = make_envs(max_episode_steps=5)
    envs.reset(seed=0)
    for _ in range(2):  # the second episode has its wrappers and its limit too
        for command in "north", "east", "open window", "west":
            observations, rewards, terminated, truncated, _ = envs.step((command, "look"))
            assert not any(terminated | truncated)
        assert [text.splitlines()[0] for text in observations["text"]] == [
            "Kitchen",
            "West of House",
        ]
        assert all(text.endswith("s remaining]") for text in observations["text"])
        assert rewards.tolist() == [10 / 350, 0]
        _, _, _, truncated, info = envs.step(("look", "look"))
        assert (truncated.tolist(), info["end_reason"].tolist()) == ([True] * 2, ["max_turns"] * 2)
        observations, _, _, truncated, info = envs.step(("ignored", "ignored"))
        assert all("West of House" in text for text in observations["text"])
        assert (any(truncated), info["score"].tolist()) == (False, [0, 0])


def test_a_hang_ends_only_its_own_game(make_envs):
    envs = make_envs(max_episode_steps=50)
    envs.reset(options={"emulator_seed": 12})
    for command in HANG_COMMANDS:
        envs.step((command, command))
    _, _, terminated, truncated, info = envs.step(("g", "east"))
    assert (terminated.tolist(), truncated.tolist()) == ([False, False], [True, False])
    assert (info["end_reason"][0], info["agent_fault"][0]) == ("env_error", True)
    observations, _, _, _, info = envs.step(("ignored", "east"))
    assert "West of House" in observations["text"][0]
    assert "Behind House" in observations["text"][1]
    assert info["score"].tolist() == [0, 15]
