"""No general module imports a task's package, or branches on an env id or a model name."""

import ast
import re

import pytest

from tests.helpers import ROOT

PACKAGE = ROOT / "timed_envs"
TASKS = "zork", "quest", "mle", "reasoning"
TASK_SPECIFIC = (
    *TASKS,
    "tasks.py",  # the registration table
    "agents/baselines",
    *("cli/fetch.py", "cli/grade.py"),
    *(
        f"benchmarks/{name}"
        for name in ("speed", "soak", "quest", "productive", "paces", "ladders", "shapes")
    ),
)
GENERAL_MODULES = [
    name
    for path in sorted(PACKAGE.rglob("*.py", recurse_symlinks=True))
    if not (name := path.relative_to(PACKAGE).as_posix()).startswith(TASK_SPECIFIC)
]
TASK_IMPORT = re.compile(rf"timed_envs\.({'|'.join(TASKS)}|agents\.baselines(?!\.generic))\b")
PARTICULAR_NAME = re.compile(
    r"zork|jericho|quest\b|\bmle|timedmle|timedreasoning|qwen|smol|llama|gpt", re.I
)


def list_violations(source):
    violations = []
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                violations += [n.name for n in names if TASK_IMPORT.match(n.name)]
            case ast.ImportFrom(module=module, names=names):
                violations += filter(TASK_IMPORT.match, (f"{module}.{n.name}" for n in names))
            case (
                ast.Compare()
                | ast.MatchValue()
                | ast.Call(func=ast.Attribute(attr="startswith" | "endswith" | "match" | "search"))
            ):
                texts = (c.value for c in ast.walk(node) if isinstance(c, ast.Constant))
                words = (re.sub("(?i)request", "", t) for t in texts if isinstance(t, str))
                violations += filter(PARTICULAR_NAME.search, words)
    return violations


def test_no_general_module_names_a_task_or_a_model():
    found = {name: list_violations((PACKAGE / name).read_text()) for name in GENERAL_MODULES}
    assert {"env.py", "wrappers/numeric.py", "training/ppo.py", "sandbox/docker.py"} <= set(found)
    assert {name: violations for name, violations in found.items() if violations} == {}


@pytest.mark.parametrize(
    "source",
    [
        "from timed_envs import quest",
        "def f():\n    import timed_envs.zork.env",
        "'MLE' in env.id",
        "row.env.startswith('TimedZork')",
        "env.id == 'TimedReasoning-v0'",
        "name == 'Qwen3-4B'",
    ],
)
def test_the_check_finds_each_kind_of_violation(source):
    assert list_violations(source)
