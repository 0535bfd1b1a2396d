"""Files that are not ours to ship: downloaded once, checked, and kept in the user's cache."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return `$TIMED_ENVS_HOME`, or the platform's user cache directory."""
    directory = os.environ.get("TIMED_ENVS_HOME") or platformdirs.user_cache_dir("timed-envs")
    return Path(directory).expanduser()


class DownloadError(OSError):
    """A file is not in the cache and could not be downloaded."""


@dataclass(frozen=True)
class Download:
    """A file with a known address and checksum."""

    name: str
    url: str
    sha256: str

    def fetch(self) -> Path:
        """Return the file's path in the cache, downloading it if it is missing or damaged."""
        import pooch  # slow to import

        pooch.get_logger().setLevel(logging.WARNING)
        path = get_cache_directory() / self.name
        downloader = pooch.HTTPDownloader(timeout=20)
        try:
            pooch.retrieve(self.url, self.sha256, path.name, path.parent, downloader=downloader)
        except (OSError, ValueError) as error:
            problem = "has the wrong checksum" if path.exists() else "is missing"
            raise DownloadError(
                f"{path} {problem}, and the download failed ({type(error).__name__}). "
                f"Get {self.url} (SHA-256 {self.sha256}) and save it as {path}."
            ) from error
        return path
