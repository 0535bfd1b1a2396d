"""A Docker sandbox that needs no registry, for tests and benchmarks."""

import io
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import docker

from timed_envs.mle import Docker
from timed_envs.sandbox.bubblewrap import list_host_programs

IMAGE = "timed-envs-host"


def create_host_sandbox() -> Docker:
    """Return a sandbox on an empty image, with this machine's programs and Python mounted."""
    empty = io.BytesIO()
    with tarfile.open(fileobj=empty, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    with closing(docker.from_env()) as client:
        path = f"ENV PATH={Path(sys.executable).parent}:/usr/bin:/bin"
        client.api.import_image_from_data(empty.getvalue(), IMAGE, changes=[path])
    return Docker(
        IMAGE, mounts=[str(p) for p in list_host_programs() if not p.is_relative_to("/sys")]
    )
