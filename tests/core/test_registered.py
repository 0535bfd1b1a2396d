from types import SimpleNamespace

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from timed_envs import Action, VirtualClock
from timed_envs.wrappers import AutoClock, ClockTool, Cutoff, StateBudget, TimeReward

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*fork:DeprecationWarning")


@pytest.fixture(params=["TimedZork-v0", "TimedJericho-v0", "TimedQuest-v0", "TimedReasoning-v0"])
def env_spec(request):
    """Return an env id, and the `kwargs` that it requires."""
    needs_story = request.param in ("TimedZork-v0", "TimedJericho-v0")
    story_path = request.getfixturevalue("story_path") if needs_story else None
    kwargs = {"story": story_path} if "Jericho" in request.param else {}
    return SimpleNamespace(id=request.param, kwargs=kwargs)


@pytest.mark.parametrize("clock", [None, VirtualClock(jitter=0.2)])
def test_each_env_passes_check_env(env_spec, clock):
    with gymnasium.make(env_spec.id, clock=clock, **env_spec.kwargs) as env:
        env.spec.nondeterministic = clock is None
        check_env(env.unwrapped)


def test_a_spec_rebuilds_the_stack_with_another_budget(env_spec):
    env = gymnasium.make(env_spec.id, budget=16, clock=VirtualClock(1), **env_spec.kwargs)
    env = TimeReward(Cutoff(ClockTool(AutoClock(StateBudget(env)), coached=True), 3), "linear")
    with gymnasium.make(env.spec, budget=1) as rebuilt:
        assert str(rebuilt) == str(env)
        assert "[Time budget: 1 s]" in rebuilt.reset()[0]["text"]
        assert [rebuilt.step("look")[2] for _ in range(3)] == [False, False, True]


@pytest.mark.parametrize(
    ("mode", "settings"),
    [
        ("sync", {}),
        ("async", {}),
        ("async", {"shared_memory": False}),
        ("async", {"context": "spawn"}),
    ],
)
def test_vector_envs_give_each_env_its_own_text(env_spec, mode, settings):
    name, arguments = env_spec.id, {"clock": VirtualClock(), **env_spec.kwargs}
    expected = []
    with gymnasium.make(name, **arguments) as env:  # left open, so that a fork inherits its worker
        for seed, command in enumerate(["look", "café"]):
            env.reset(seed=seed)
            expected.append(env.step(command)[0]["text"])
        envs = gymnasium.make_vec(name, 2, mode, settings, **arguments)
        envs.reset(seed=0)
        observations, *_ = envs.step(("look", Action("café")))
        envs.step(envs.action_space.sample())
        envs.close()
        env.step("look")
        assert env.step("look")[4]["outcome"] == "unchanged"
    assert observations["text"] == tuple(expected)
    assert observations["elapsed"].tolist() == [0.3, 0.3]


def test_ansi_returns_the_text_and_human_prints_it(env_spec, capsys):
    with gymnasium.make(env_spec.id, render_mode="ansi", **env_spec.kwargs) as env:
        assert env.reset()[0]["text"] == env.render()
    with gymnasium.make(env_spec.id, render_mode="human", **env_spec.kwargs) as env:
        assert env.reset()[0]["text"] in capsys.readouterr().out
