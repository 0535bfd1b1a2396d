import re
import shlex

import pytest

from tests.helpers import ROOT
from timed_envs.cli.main import build_parser

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
CODE_BLOCKS = {
    page.name: re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S) for page in PAGES
}


@pytest.mark.parametrize("page", [page for page, blocks in CODE_BLOCKS.items() if blocks])
def test_the_python_blocks_of_each_page_run(page, story_path, tmp_path, monkeypatch, request):
    if page == "mle-bench.md":
        request.getfixturevalue("bubblewrap")
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE_BLOCKS[page]), page, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_every_command_parses_and_names_configs_that_exist():
    text = "".join(page.read_text() for page in PAGES).replace("\\\n", " ").replace("$seed", "0")
    blocks = "".join(re.findall(r"^```(?:ba)?sh\n(.*?)^```", text, re.M | re.S))
    commands = re.findall(r"\btimed-envs ([^;&#\n]*)", re.sub(r"\$\(.*?\)", "NAME", blocks))
    assert len(commands) > 20
    for command in commands:
        config = getattr(build_parser().parse_args(shlex.split(command)), "config", None)
        assert not config or str(config) == "$config" or (ROOT / config).exists()
