"""A sandbox of Linux namespaces, over the host's programs and Python packages."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from timed_envs.sandbox.base import Process, Sandbox, SandboxError
from timed_envs.sandbox.guest import WORKSPACE
from timed_envs.sandbox.limits import Limits
from timed_envs.sandbox.workspace import BOOT_SCRIPT, ENVIRONMENT, HOSTNAME, Workspace

_USER_ID = 1000
_ISOLATION_OPTIONS = [
    *("--unshare-all", "--unshare-user", "--uid", str(_USER_ID), "--gid", str(_USER_ID)),
    *("--cap-drop", "ALL", "--new-session", "--as-pid-1", "--hostname", HOSTNAME),
    *("--proc", "/proc", "--dev", "/dev"),
]
_SYSTEM_PATHS = (
    *("/bin", "/sbin", "/lib", "/lib64", "/sys/devices/system/cpu"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/fonts"),
)
_PREFIX_PARTS = "bin", "sbin", "lib", "lib64", "libexec", "include", "pyvenv.cfg"
# Users keep projects under /usr too, so only the data that programs need is mounted.
_SHARED_DATA = re.compile(
    r"(awk|cmake|file|fontconfig|fonts|git-core|i18n|java|locale|matplotlib|misc|nltk_data|nodejs"
    r"|perl|python|R|tcltk|terminfo|zoneinfo)[-\d.]*"
)
_GPU_TOOLKITS = re.compile(r"nvidia|cuda[-\d.]*")
_PROJECT_MARKERS = ".git", ".env", "pyproject.toml"


def list_host_programs() -> list[Path]:
    """Return the paths of the system's programs and this Python's, without their siblings."""
    python_prefixes = sys.prefix, sys.base_prefix, Path(sys.executable).resolve().parents[1]
    prefixes = "/usr", "/usr/local", *python_prefixes
    paths = [
        *map(Path, _SYSTEM_PATHS),
        *(Path(p, part) for p in prefixes for part in _PREFIX_PARTS),
    ]
    for parent, pattern in ("/usr/share", _SHARED_DATA), ("/usr/local", _GPU_TOOLKITS):
        paths += sorted(path for path in Path(parent).glob("*") if pattern.fullmatch(path.name))
    return [path for path in dict.fromkeys(paths) if path.exists()]


@dataclass(frozen=True)
class Bubblewrap(Sandbox):
    """A sandbox with the system's programs, and the packages of the Python that runs the env."""

    def check_available(self) -> None:
        if sys.platform != "linux" or not shutil.which("bwrap"):
            raise SandboxError("bubblewrap needs Linux and bwrap (apt install bubblewrap)")
        if self.gpu and not _list_gpu_devices():
            raise SandboxError("gpu is set, but this machine has no NVIDIA GPU under /dev")
        binds = (
            argument for path in list_host_programs() for argument in ("--ro-bind", path, path)
        )
        command = ["bwrap", *_ISOLATION_OPTIONS, *binds, "true"]
        result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
        if result.returncode:
            raise SandboxError(f"bubblewrap needs user namespaces: {result.stderr.strip()}")

    def start(self, settings: str, workspace: Workspace, limits: Limits) -> Process:
        workspace.write_etc_files(_USER_ID, _USER_ID)
        programs = list_host_programs()
        host_paths = [*programs, *self.list_mount_paths()]
        masked_paths = workspace.find_paths_to_mask(host_paths)
        masked_paths |= workspace.find_paths_to_mask(programs, *_list_project_directories())
        mounts: list[tuple[str | Path, ...]] = [
            *(("--ro-bind", path, path) for path in host_paths),
            *(("--tmpfs", path) for path in masked_paths),
            *(("--dev-bind", device, device) for device in _list_gpu_devices() if self.gpu),
            *(
                ("--bind" if mount.is_writable else "--ro-bind", mount.source, mount.target)
                for mount in workspace.list_mounts()
            ),
        ]
        mounts.sort(key=lambda mount: len(Path(mount[-1]).parts))  # parents come first
        mounts += [("--remount-ro", path) for path in (*masked_paths, Path("/dev"), Path("/"))]
        options = [*_ISOLATION_OPTIONS, *(str(argument) for mount in mounts for argument in mount)]
        command = [sys.executable, "-I", "-S", "-c", BOOT_SCRIPT, settings, str(self.processes)]
        return _start_process([*options, "--chdir", WORKSPACE, *command])


def _list_project_directories() -> list[Path]:
    """Return the user's home, and the projects that contain the working directory."""
    directories = Path.cwd(), *Path.cwd().parents
    projects = (d for d in directories if any((d / name).exists() for name in _PROJECT_MARKERS))
    return [Path.home(), *projects]


def _list_gpu_devices() -> list[Path]:
    return [*Path("/dev").glob("nvidia*")]


def _start_process(arguments: list[str]) -> Process:
    read_fd, write_fd = os.pipe()
    with open(read_fd, "rb") as info_reader, open(write_fd, "wb") as info_writer:
        bwrap = subprocess.Popen(
            [str(shutil.which("bwrap")), "--info-fd", str(write_fd), *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=ENVIRONMENT | {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"},
            pass_fds=[write_fd],
            start_new_session=True,
        )
        info_writer.close()
        init_pid = json.loads(info_reader.read() or "{}").get("child-pid", bwrap.pid)
    stdin, stdout = cast(BinaryIO, bwrap.stdin), cast(BinaryIO, bwrap.stdout)

    def send(data: bytes) -> None:
        stdin.write(data)
        stdin.flush()

    def kill() -> None:
        with suppress(ProcessLookupError, BrokenPipeError), bwrap:  # waits for it to exit
            if bwrap.poll() is None:
                os.kill(init_pid, signal.SIGKILL)

    return Process(stdout.fileno(), send, lambda: os.read(stdout.fileno(), 1 << 20), kill)
