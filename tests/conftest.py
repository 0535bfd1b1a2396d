import importlib.util
import os
import signal
from pathlib import Path

import gymnasium
import pytest
from hypothesis import settings

from tests.helpers import ROOT, SMOLLM_NAME, TOY_COMPETITION
from timed_envs import VirtualClock
from timed_envs.cache import DownloadError
from timed_envs.zork import ZORK1

# A shell ignores SIGINT in a background job, and the processes under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("quick")

# These import PyTorch, so `make test-without-torch` cannot even collect them.
TORCH_PATHS = "training", "agents/hf"
collect_ignore = [] if importlib.util.find_spec("torch") else [*TORCH_PATHS]
# `make test-peers` runs these, in an environment of their own.
collect_ignore += [] if importlib.util.find_spec("openenv") else ["peers"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(item.path.is_relative_to(ROOT / "tests" / path) for path in TORCH_PATHS):
            item.add_marker("torch")


@pytest.fixture(scope="session")
def story_path():
    try:
        return ZORK1.fetch()
    except DownloadError as error:
        pytest.skip(str(error))


@pytest.fixture
def zork_env(story_path):
    with gymnasium.make("TimedZork-v0", budget=1000, clock=VirtualClock()) as env:
        env.reset(seed=0)
        yield env


@pytest.fixture(scope="session")
def smollm():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(SMOLLM_NAME, dtype="float32")
    return model, AutoTokenizer.from_pretrained(SMOLLM_NAME)


@pytest.fixture(scope="session")
def docker_sandbox():
    from docker.errors import DockerException

    from timed_envs.benchmarks.speed.host_image import create_host_sandbox

    try:
        return create_host_sandbox()
    except DockerException as error:
        pytest.skip(f"No Docker engine: {error}")


@pytest.fixture(scope="session")
def bubblewrap():
    from timed_envs.mle import Bubblewrap, SandboxError

    try:
        Bubblewrap().check_available()
    except SandboxError as error:
        pytest.skip(str(error))
    return Bubblewrap()


@pytest.fixture(params=["bubblewrap", "docker_sandbox"])
def sandbox(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def mle_bench_directory():
    """Return the directory of real MLE-Bench files, which cannot be redistributed."""
    directory = Path(os.environ.get("MLE_BENCH_TEST_DATA", ROOT.parent / "shared/mle-bench"))
    if not directory.is_dir():
        pytest.skip(f"There is no MLE-Bench data in {directory}")
    return directory


@pytest.fixture(scope="session")
def toy_env_args(tmp_path_factory):
    """Return the env arguments of a user's own competition: predict y = x for three rows."""
    from timed_envs.mle import register_competition

    root = tmp_path_factory.mktemp("competitions")
    for name, text in {
        "leaderboard.csv": "score\n0.1\n0.2\n0.5\n2\n",
        "prepared/private/test.csv": "id,y\na,1\nb,2\nc,3\n",
        "prepared/public/sample_submission.csv": "id,y\na,2\nb,2\nc,2\n",
    }.items():
        (root / "toy" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "toy" / name).write_text(text)
    register_competition(TOY_COMPETITION)
    return {"competition": "toy", "data_dir": str(root)}
