"""Keeping secrets out of the files that we write, and control characters out of our output."""

import os
import re
from typing import Any, Self

REDACTED = "[redacted]"

_SECRET_NAME = re.compile(
    r"^token$|(hub|hf|access|auth|api|bearer|session)[_-]?token$|(api|access|secret)[_-]?key$"
    r"|(client|api)[_-]?secret$|password$|^authorization$",
    re.IGNORECASE,
)
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_MIN_SECRET_LENGTH = 5
_MIN_REAL_KEY_LENGTH = 16  # a shorter key is a placeholder, which may be an ordinary word


def redact_text(text: str, *secrets: str) -> str:
    """Return an error message without `secrets`, URL credentials or the environment's keys."""
    from_environment = (v for name, v in os.environ.items() if _SECRET_VARIABLE.search(name))
    for secret in sorted({*secrets, *from_environment}, key=len, reverse=True):
        if len(secret) >= _MIN_SECRET_LENGTH:
            text = text.replace(secret, REDACTED)
    return _URL_CREDENTIALS.sub(REDACTED, text)


def redact_settings(value: Any, name: str = "") -> Any:
    """Return plain data with its secrets replaced: by their key's `name`, and inside URLs."""
    if isinstance(value, dict):
        return {key: redact_settings(item, str(key)) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_settings(item, name) for item in value]
    if isinstance(value, str):
        return REDACTED if _SECRET_NAME.search(name) else _URL_CREDENTIALS.sub(REDACTED, value)
    return value


def protect_secrets(value: Any, name: str = "") -> Any:
    """Return a setting whose secrets are usable in this process, and redacted when pickled."""
    if isinstance(value, dict) and redact_settings(value) != value:
        return {key: protect_secrets(item, str(key)) for key, item in value.items()}
    if isinstance(value, str) and redact_settings(value, name) != value:
        return _Secret(value)
    return value


class _Secret(str):
    def __reduce_ex__(self, protocol: object) -> tuple[type[str], tuple[str]]:
        return str, (REDACTED,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def replace_controls(text: str) -> str:
    """Return `text` with a space for each escape code's start, lone surrogate or other control."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else " " for c in text)


def replace_surrogates(text: str) -> str:
    """Return `text` with U+FFFD for each half of a surrogate pair, which UTF-8 cannot encode."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def sanitize_text(text: str, key: str) -> str:
    """Return a conversation's text as it may be stored: without a server's `key`, or surrogates."""
    text = text if text.isascii() else replace_surrogates(text)
    return text.replace(key, REDACTED) if len(key) >= _MIN_REAL_KEY_LENGTH else text
