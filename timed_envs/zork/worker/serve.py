"""The worker's request loop and resource limits. It imports only modules that load quickly."""

import _signal  # type: ignore[import-not-found]  # `signal` imports enum: a third of our start-up
import os
import resource
import sys

from .channel import Channel
from .frotz import Frotz, detach_standard_streams
from .tracker import Tracker

_CPU_TIMEOUT_SECONDS = 1.0


def main() -> None:
    """Answer each seed or line of input with a `GameStatus`, until the parent's pipe closes."""
    library_path, story_path, story_name = sys.argv[2:]
    channel = Channel(os.dup(0), os.dup(1))
    detach_standard_streams()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    file_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    game = None
    while True:
        # SIGPROF kills a worker that loops inside C, even when there is no parent left to do it.
        _signal.setitimer(_signal.ITIMER_PROF, _CPU_TIMEOUT_SECONDS)
        request = channel.receive()
        if game is None or isinstance(request, int):
            resource.setrlimit(resource.RLIMIT_NOFILE, file_limits)
            if game is not None:
                game.close()
            game = Frotz(library_path, story_path, seed=request)
            tracker = Tracker(game, story_name)
            # From here no command can open a file. Saves go to memory.
            # `poll` needs a limit of 1, and descriptor 0 is in use.
            resource.setrlimit(resource.RLIMIT_NOFILE, (1, file_limits[1]))
            text, end_reason = game.opening_text, None
        else:
            text, end_reason = game.step(request), game.get_end_reason()
            tracker.end_turn(request, is_game_over=end_reason is not None)
        channel.send((text, end_reason, game.max_score, *tracker.get_status()))
        tracker.begin_turn()  # in parallel with the agent's next action
