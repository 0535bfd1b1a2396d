"""`python -m timed_envs` is `timed-envs`."""

import sys

from timed_envs.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
