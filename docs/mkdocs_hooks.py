"""MkDocs hooks that give each linked repository file outside docs/ a page in the site.

So a link such as `../examples/add_an_env.py` works on a git host and in the site.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files
from pygments.formatters import HtmlFormatter

_ROOT = Path(__file__).parent.parent
_STYLE = ".rst-content table.docutils :is(td, th) { white-space: normal }\n"
_CODE_OR_LINK = re.compile(r"(?s:(`+).+?\1)|(?<=\]\()(?!\w+:)(?P<target>[^)#\s]+)")


def on_files(files: Files, config: MkDocsConfig) -> None:
    """Point each relative link at its target's page, and generate those pages and the CSS."""

    def rewrite_links(page: File, source: str) -> None:
        def rewrite_link(match: re.Match[str]) -> str:
            if not match["target"]:
                return match[0]
            target = posixpath.normpath(posixpath.join(posixpath.dirname(source), match["target"]))
            if not (_ROOT / target).exists():
                raise PluginError(f"{source} links to {target}, which does not exist")
            return posixpath.relpath(get_uri(target), posixpath.dirname(page.src_uri))

        page.content_string = _CODE_OR_LINK.sub(rewrite_link, page.content_string)

    def get_uri(target: str) -> str:
        if target.startswith("docs/"):
            return target.removeprefix("docs/")
        if (uri := f"repository/{target.removesuffix('.md')}.md") not in files.src_uris:
            files.append(page := File.generated(config, uri, content=_format_page(target)))
            rewrite_links(page, target)
        return uri

    for page in files.documentation_pages():
        rewrite_links(page, f"docs/{page.src_uri}")
    style = _STYLE + HtmlFormatter().get_style_defs(".highlight")
    files.append(File.generated(config, "style.css", content=style))


def _format_page(target: str) -> str:
    """Return a Markdown file as it is, another file as a code block, or a directory's listing."""
    path = _ROOT / target
    if path.is_dir():
        names = sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
        return f"# {target}\n\n" + "".join(f"- [{n}]({path.name}/{n})\n" for n in names)
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".md" else f"# {target}\n\n````{path.suffix[1:]}\n{text}\n````\n"
