"""An episode's temporary directory on the host, and the mounts that a sandbox makes of it."""

import itertools
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from timed_envs.sandbox.guest import WORKSPACE

_SYSTEM_DIRECTORY = "/run/sandbox"
PROGRAM_DIRECTORY = f"{_SYSTEM_DIRECTORY}/bin"
BOOT_SCRIPT = (
    f"import sys; sys.path.append({_SYSTEM_DIRECTORY!r}); from guest.supervisor import main; main()"
)
HOSTNAME = "sandbox"
_USER = "agent"
ENVIRONMENT = {
    "HOME": "/tmp",
    "USER": _USER,
    "LOGNAME": _USER,
    "LANG": "C.UTF-8",
    "PYTHONUNBUFFERED": "1",  # or a command that is killed loses its output
    "PYTHONDONTWRITEBYTECODE": "1",
}
_ETC_TEMPLATES = {
    "passwd": "{user}:x:{user_id}:{group_id}::/tmp:/bin/bash\n",
    "group": "{user}:x:{group_id}:\n",
    "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
    "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
}
# Any copy of this package can generate the answers of its built-in tasks.
_PACKAGE_PATTERNS = [
    f"{p}timed_envs" for p in ("", "python*/*-packages/", "lib/python*/*-packages/")
]
# It blocks until a line or EOF, so it runs even after SIGKILL. It retries while a sandbox exits.
_CLEANUP_SCRIPT = """
read -r _
for try in 1 2 3 4 5 6 7 8 9 10; do
  rm -rf "$0" && exit
  chmod -R u+rwx "$0"; sleep 0.2
done
"""


class BindMount(NamedTuple):
    """A host path, and its path in a sandbox."""

    source: Path
    target: str
    is_writable: bool = False


class Workspace:
    """A directory that is removed by `remove`, or when this process exits.

    Attributes:
        root: The whole of it. A sandbox can write only to `files`, `tmp` and `shm`.
        files: Mounted at `/workspace`, the initial working directory.
        tmp: Mounted at `/tmp`.
        shm: Mounted at `/dev/shm`, so that it counts towards the disk limit.
    """

    def __init__(self, inputs: Mapping[str, Path], hidden_directories: Collection[Path]) -> None:
        for (name, source), path in itertools.product(inputs.items(), hidden_directories):
            if path.is_relative_to(source):
                raise ValueError(f"inputs[{name!r}] contains {path}, which must be hidden")
        self._inputs, self._hidden_directories = inputs, hidden_directories
        self.root = Path(tempfile.mkdtemp(prefix="timed-envs-"))
        self._cleanup_process = subprocess.Popen(
            ["sh", "-c", _CLEANUP_SCRIPT, self.root],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.files, self.tmp, self.shm, self._system = (
            self.root / name for name in ("files", "tmp", "shm", "system")
        )

    def create_files(self, host_commands: Iterable[str]) -> None:
        """Create the mount points, a copy of `guest`, and a program for each host command."""
        for directory in self.files, self.tmp, self.shm, self._system / "bin", self._system / "etc":
            directory.mkdir(parents=True)
        for name in self._inputs:
            (self.files / name).mkdir()
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(Path(__file__).with_name("guest"), self._system / "guest", ignore=ignore)
        client = f"{_SYSTEM_DIRECTORY}/guest/host_command.py"
        for name in host_commands:
            program = self._system / "bin" / name
            program.write_text(f"#!/bin/sh\nexec python3 -I -S {client} {name}\n")
            program.chmod(0o755)

    def write_etc_files(self, user_id: int, group_id: int) -> None:
        """Write the files under `/etc` for a sandbox that runs as `user_id` and `group_id`."""
        for name, template in _ETC_TEMPLATES.items():
            text = template.format(user=_USER, user_id=user_id, group_id=group_id)
            (self._system / "etc" / name).write_text(text)

    def list_mounts(self) -> list[BindMount]:
        """Return the mounts that every sandbox makes."""
        return [
            BindMount(self.files, WORKSPACE, is_writable=True),
            *(BindMount(path, f"{WORKSPACE}/{name}") for name, path in self._inputs.items()),
            BindMount(self.tmp, "/tmp", is_writable=True),
            BindMount(self.shm, "/dev/shm", is_writable=True),
            BindMount(self._system, _SYSTEM_DIRECTORY),
            *(BindMount(self._system / "etc" / name, f"/etc/{name}") for name in _ETC_TEMPLATES),
        ]

    def find_paths_to_mask(self, mounts: Iterable[Path], *extra_directories: Path) -> set[Path]:
        """Return where `mounts` would expose a hidden directory, or a copy of this package."""
        sources = {mount: mount.resolve() for mount in mounts}
        packages = (p for s in sources.values() for glob in _PACKAGE_PATTERNS for p in s.glob(glob))
        directories = *self._hidden_directories, *extra_directories, *packages
        return {
            mount / path.relative_to(source)
            for path in {path.resolve() for path in directories if path.is_dir()}
            for mount, source in sources.items()
            if path.is_relative_to(source)
        }

    def remove(self) -> None:
        """Delete `root`."""
        self._cleanup_process.communicate(b"\n")
