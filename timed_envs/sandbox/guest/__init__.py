"""The programs that run inside a sandbox.

A copy of this package is run by the sandbox's own Python, which may be as old as 3.9. So these
modules import one another relatively, and nothing else but the standard library.
"""

WORKSPACE = "/workspace"
