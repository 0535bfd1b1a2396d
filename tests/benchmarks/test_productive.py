import sys

import pytest

from tests.helpers import ROOT
from timed_envs.benchmarks import productive
from timed_envs.benchmarks.config import RunConfig
from timed_envs.cli.main import main
from timed_envs.configs import read_yaml


def test_methods_are_compared_on_the_same_maps(tmp_path, monkeypatch, capsys):
    def compare_runs(*names):
        directories = [str(tmp_path / name) for name in names]
        monkeypatch.setattr(sys, "argv", ["", *directories, f"--picture={tmp_path}/score.png"])
        productive.main()

    command = "run", str(ROOT / "benchmarks/quest-test.yaml"), "--episodes=5"
    for name, *flags in [
        ("best-0", "--agent=oracle"),
        ("best-1", "--agent=oracle"),
        ("near", "--agent=nearest"),
        ("deep", "--agent=nearest", "--env-arg=depth=60"),
    ]:
        main([*command, *flags, f"--out={tmp_path / name}"])
    capsys.readouterr()
    compare_runs("best-0", "best-1", "near")
    assert "| best | 2 | 100.0% ± 0.0 |" in capsys.readouterr().out
    assert (tmp_path / "score.png").exists()
    with pytest.raises(SystemExit):
        compare_runs("near", "deep")
    assert "deep was not played on the same test maps" in capsys.readouterr().err


def test_the_interval_uses_the_t_distribution():
    assert productive.format_percent([0.1, 0.2, 0.3]) == "20.0% ± 24.8"


@pytest.mark.parametrize("name", ["explore", "explore-paced", "improvement"])
def test_the_experiment_config_is_valid(name):
    assert RunConfig.from_settings(read_yaml(ROOT / f"benchmarks/{name}.yaml")).size > 1
