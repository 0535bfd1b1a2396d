"""Credentials and error patterns for every client of an OpenAI-compatible server."""

import os
import re

OPENAI_URL = "https://api.openai.com/v1"

# Servers share no error code for this, so it matches the words of each.
_CONTEXT_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (context|prompt) length is \d"
    r"|(exceed\w*|(longer|larger|greater|more) than) (the |this |a )?(model\W{0,2}s )?"
    r"(available |max(imum)?\.? )?(allowed |model )?(context|(input |model )?length)"
    r"|context[ _](length|size|window|limit) (has been |is |was )?exceeded|context_?overflow"
    r"|exceeds the maximum number of tokens|too large for model with \d+ maximum context"
    r"|(prompt|input) (is )?too long|model\W{0,2}s context length is only|reduce the length of the",
    re.IGNORECASE,
)


def is_context_overflow(message: str) -> bool:
    """Return whether a server's error says that the transcript has outgrown the model."""
    return bool(_CONTEXT_OVERFLOW.search(message))


def get_credentials(base_url: str | None, key_variable: str | None = None) -> tuple[str, str]:
    """Return the base URL, by default `OPENAI_BASE_URL` or else OpenAI's, and its key."""
    base_url = base_url or os.environ.get("OPENAI_BASE_URL")
    key = os.environ.get(key_variable or "OPENAI_API_KEY")
    if key_variable and not key:
        raise ValueError(f"key_variable names {key_variable}, which is not set")
    if not key and not base_url:
        raise ValueError("Set OPENAI_API_KEY, or give the base URL of your own server")
    if base_url and not base_url.startswith(("http://", "https://")):
        raise ValueError(f"The base URL must start with http:// or https://, not {base_url!r}")
    return base_url or OPENAI_URL, key or "none"
