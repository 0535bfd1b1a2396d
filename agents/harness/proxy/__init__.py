"""An HTTP endpoint between a harness and its model.

A `Relay` puts the harness's own conversations on the clock. A `ModelEndpoint` only records, for a
harness whose commands one of our envs runs.
"""

from timed_envs.extras import require_extra

with require_extra("proxy"):
    import aiohttp  # noqa: F401
    import starlette  # noqa: F401
