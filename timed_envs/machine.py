"""The versions and hardware that a run is stored with."""

import os
import platform
import re
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

_PACKAGES = (
    *("timed-envs", "gymnasium", "jericho", "numpy", "scikit-learn", "openai", "ray"),
    *("torch", "transformers", "trl", "stable-baselines3"),
)


def describe_machine() -> dict[str, Any]:
    """Return the versions and hardware as plain data, with no names of users or hosts."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "versions": versions,
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": [*_read_proc_values("cpuinfo", "model name"), platform.processor()][0],
        "cores": count_cores(),
        "memory_gb": round(get_memory_bytes() / 2**30) if hasattr(os, "sysconf") else None,
        "gpus": _read_proc_values("driver/nvidia/gpus/*/information", "Model"),
    }


def count_cores() -> int:
    """Return how many cores this process may use."""
    return os.process_cpu_count() or 1


def get_memory_bytes() -> int:
    """Return the size of the machine's physical memory."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _read_proc_values(files: str, name: str) -> list[str]:
    text = "".join(path.read_text() for path in sorted(Path("/proc").glob(files)))
    return re.findall(rf"^{name}\s*:\s*(.*)", text, re.MULTILINE)
