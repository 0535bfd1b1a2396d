"""Moving a finished report into a run's directory, without overwriting a file of the user's."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from timed_envs.run_directory import REPORT_FILE, has_own_report

ASSET_DIRECTORY = "report"
_MANIFEST_FILE = f"{ASSET_DIRECTORY}/.files"


@contextmanager
def stage_report(directory: Path) -> Iterator[Path]:
    """Yield an empty directory to write a report in, which then replaces the one in `directory`."""
    with TemporaryDirectory(prefix=".timed-envs-", dir=directory) as temporary:
        staging = Path(temporary)
        (staging / ASSET_DIRECTORY).mkdir()
        yield staging
        names = sorted(p.relative_to(staging).as_posix() for p in staging.rglob("*") if p.is_file())
        generated_names = _list_generated_files(directory, names)
        for name in names:
            if (directory / name).exists() and name not in generated_names:
                raise ValueError(f"The report would overwrite {directory / name}: move that file")
        (directory / ASSET_DIRECTORY).mkdir(exist_ok=True)
        (directory / _MANIFEST_FILE).write_text("\n".join(names))
        for path in (directory / ASSET_DIRECTORY).iterdir():
            if (
                f"{ASSET_DIRECTORY}/{path.name}" in generated_names
            ):  # it may be a table with no rows now
                path.unlink()
        for name in names:
            (staging / name).replace(directory / name)


def _list_generated_files(directory: Path, new_names: list[str]) -> set[str]:
    """Return the names of the files that an earlier report wrote."""
    manifest, is_page_generated = directory / _MANIFEST_FILE, has_own_report(directory)
    if manifest.exists():
        names = set(manifest.read_text().splitlines())
    else:  # a report in format 1 has no manifest
        names = set(new_names if is_page_generated else ())
    return names if is_page_generated else names - {REPORT_FILE}
