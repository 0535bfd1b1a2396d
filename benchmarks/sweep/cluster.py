"""Workers on a Ray cluster. Every machine needs this package, and whatever its envs read."""

import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from timed_envs.agents.loading import BACKENDS, find_backend
from timed_envs.benchmarks.config import RunConfig
from timed_envs.benchmarks.sweep.workers import SubmitBatch, Worker
from timed_envs.extras import require_extra

_ADDRESS = re.compile(r"auto|(ray://)?[^/\s]+:\d+")


def import_ray(address: str) -> Any:
    """Return the `ray` module, if `address` names a cluster that is running already.

    We never start Ray, since a new cluster queries cloud metadata services whatever its settings.
    """
    if address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address
    if not _ADDRESS.fullmatch(address):
        raise ValueError(
            f"address must be HOST:PORT or auto, not {address!r}. Start a cluster with "
            "`ray start`, or use --workers on one machine."
        )
    if sys.version_info >= (3, 15) and not importlib.util.find_spec("ray"):
        raise ValueError(
            "--address needs Ray, which has no build for Python 3.15. Use Python 3.14, or "
            "--workers on one machine."
        )
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # workers would install packages
    with require_extra("ray"):
        return importlib.import_module("ray")


@contextmanager
def start_ray_workers(config: RunConfig) -> Iterator[list[SubmitBatch]]:
    """Start a worker for each core, or each GPU if a model needs one. One that dies is replaced."""
    ray = import_ray(str(config.address))
    owns_connection = not ray.is_initialized()
    if owns_connection:
        ray.init(config.address, log_to_driver=False)
    actors: list[Any] = []
    try:
        resources = ray.cluster_resources()
        backends = filter(None, (find_backend(agent.id) for agent in config.list_agents()))
        needs_gpu = "GPU" in resources and any(
            getattr(BACKENDS.resolve(name), "uses_gpu", False) for name, _ in backends
        )
        capacity = int(resources.get("GPU" if needs_gpu else "CPU", 0))
        if not 0 < (count := config.workers or capacity) <= capacity:
            raise ValueError(f"The cluster has room for {capacity} workers, not {count}")
        remote: Any = ray.remote(Worker).options(
            num_cpus=1,
            num_gpus=int(needs_gpu),
            max_concurrency=config.concurrency,
            max_restarts=-1,
            max_task_retries=3,
        )
        actors += [remote.remote(config, count) for _ in range(count)]
        yield [partial(_submit, actor) for actor in actors * config.concurrency]
        ray.get([actor.close.remote() for actor in actors])
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError as error:
        raise OSError(f"Ray failed. Run the same command to resume. {error}") from error
    finally:
        for actor in actors:
            ray.kill(actor)
        if owns_connection:
            ray.shutdown()


def _submit(actor: Any, indices: list[int]) -> Any:
    return actor.play.remote(indices).future()
