"""A sandbox in a container, on the host's Docker engine."""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from timed_envs import machine
from timed_envs.extras import require_extra
from timed_envs.sandbox.base import Process, Sandbox, SandboxError
from timed_envs.sandbox.guest import WORKSPACE
from timed_envs.sandbox.limits import Limits
from timed_envs.sandbox.workspace import BOOT_SCRIPT, ENVIRONMENT, HOSTNAME, Workspace

with require_extra("mle"):
    import docker
    from docker.errors import APIError, BuildError, DockerException, ImageNotFound
    from docker.types import DeviceRequest, LogConfig, Mount
    from docker.utils.socket import SocketError, next_frame_header, read_exactly

IMAGE = "timed-envs-mle:1"
DOCKERFILE = Path(__file__).with_name("Dockerfile")
LABEL = "timed-envs"


@dataclass(frozen=True)
class Docker(Sandbox):
    """A container for each episode, with no capabilities and a read-only root.

    Attributes:
        image: Any image with `bash` and `python3`. The default is built on first use.
    """

    image: str = IMAGE

    def check_available(self, build: bool = True) -> None:
        if sys.platform == "win32":
            raise SandboxError("The Docker sandbox needs Linux or macOS. On Windows, use WSL.")
        with _convert_errors(), closing(docker.from_env()) as client:
            # Remove containers whose owner was killed between creating and starting them.
            with suppress(APIError):  # another prune is running
                client.containers.prune({"label": LABEL, "until": "10m"})
            try:
                client.images.get(self.image)
            except ImageNotFound:
                if not build or self.image != IMAGE:
                    raise SandboxError(
                        f"Docker has no image {self.image}: pull or build it"
                    ) from None
                logging.getLogger(__name__).warning("Building %s, which takes minutes", IMAGE)
                with DOCKERFILE.open("rb") as file:
                    client.images.build(fileobj=file, tag=IMAGE, forcerm=True)

    def has_cpu_quota(self) -> bool:
        with _convert_errors(), closing(docker.from_env()) as client:
            return bool(client.info()["CpuCfsQuota"])

    def start(self, settings: str, workspace: Workspace, limits: Limits) -> Process:
        host_paths = self.list_mount_paths()
        masked_paths = workspace.find_paths_to_mask(host_paths)
        with _convert_errors(), ExitStack() as cleanup:
            client = cleanup.enter_context(closing(docker.from_env()))
            engine = client.info()
            is_rootless = "name=rootless" in (engine["SecurityOptions"] or ())
            user_id, group_id = (0, 0) if is_rootless else (os.getuid(), os.getgid())
            workspace.write_etc_files(user_id, group_id)
            core_count = machine.count_cores()
            has_quota = engine["CpuCfsQuota"] and limits.cpus < min(core_count, engine["NCPU"])
            container = client.containers.create(
                self.image,
                # The limit on processes is the engine's, since the kernel's counts the host's too.
                entrypoint=["python3", "-I", "-S", "-c", BOOT_SCRIPT, settings, "0"],
                working_dir=WORKSPACE,
                environment=ENVIRONMENT,
                user=f"{user_id}:{group_id}",
                hostname=HOSTNAME,
                mounts=[
                    *(
                        Mount(mount.target, str(mount.source), "bind", not mount.is_writable)
                        for mount in workspace.list_mounts()
                    ),
                    *(Mount(str(path), str(path), "bind", read_only=True) for path in host_paths),
                ],
                tmpfs={str(p): "ro" for p in masked_paths if masked_paths.isdisjoint(p.parents)},
                network_mode="none",
                read_only=True,
                cap_drop=["ALL"],
                security_opt=["no-new-privileges"],
                nano_cpus=int(max(limits.cpus, 0.01) * 1e9) if has_quota else None,
                mem_limit=limits.memory,
                memswap_limit=limits.memory,
                pids_limit=self.processes,
                device_requests=[DeviceRequest(count=-1, capabilities=[["gpu"]])] * self.gpu,
                init=False,
                # Its stdin closes with this connection, even on SIGKILL. It is then removed.
                stdin_open=True,
                auto_remove=True,
                log_config=LogConfig(type="none"),
                labels=[LABEL],
            )
            cleanup.callback(_remove_container, container)
            streams = dict.fromkeys(("stream", "stdin", "stdout", "stderr"), 1)
            stream = container.attach_socket(params=streams)
            cleanup.callback(stream._response.close)  # the SDK has no public way to close it
            container.start()
            connection = getattr(stream, "_sock", stream)  # or to write to it
            receive = partial(_receive_frame, connection)
            kill = _convert_errors()(cleanup.pop_all().close)
            return Process(connection.fileno(), connection.sendall, receive, kill)


def _receive_frame(connection: socket.socket) -> bytes:
    with suppress(SocketError, OSError):
        return bytes(read_exactly(connection, next_frame_header(connection)[1]))
    return b""


def _remove_container(container: Any) -> None:
    try:
        container.remove(force=True)
    except APIError:  # `auto_remove` is in progress
        with suppress(APIError):
            container.wait(condition="removed")


@contextmanager
def _convert_errors() -> Iterator[None]:
    try:
        yield
    except BuildError as error:
        raise SandboxError(f"Docker could not build {IMAGE}: {error}") from error
    except SandboxError:
        raise
    except (DockerException, OSError) as error:  # `requests` raises `OSError`
        raise SandboxError(f"Docker needs a running engine, and failed: {error}") from error
