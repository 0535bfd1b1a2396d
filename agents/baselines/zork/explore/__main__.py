"""The search process. It reads one request, and prints each better route as a line of JSON."""

import json
import os
import resource
import signal
import sys
import time
from random import Random

from timed_envs.agents.baselines.zork.explore.game import Game, Move
from timed_envs.agents.baselines.zork.explore.plan import Planner
from timed_envs.agents.baselines.zork.explore.search import Search
from timed_envs.zork.worker.frotz import detach_standard_streams

_SEARCH_SHARE = 0.7
_STEADY_SEARCH_SHARE = 0.25  # planning over many seeds takes longer


def main() -> None:
    output = os.fdopen(os.dup(1), "w", buffering=1)
    output.write("ready\n")
    request = json.loads(sys.stdin.readline() or sys.exit())
    game_arguments, played_command, agent_seed, timeout, max_commands, is_steady = request
    start = time.monotonic()
    detach_standard_streams()
    game, rng = Game(*game_arguments), Random(agent_seed)
    for limit in resource.RLIMIT_NOFILE, resource.RLIMIT_CORE:  # no command can write a file
        resource.setrlimit(limit, (0, 0))

    def is_within_share(share: float) -> bool:
        signal.setitimer(signal.ITIMER_PROF, 1)  # SIGPROF kills an emulator that hangs
        return bool(time.monotonic() - start < share * timeout)

    game.play_move(Move(played_command))
    search = Search(game, rng)
    while is_within_share(_STEADY_SEARCH_SHARE if is_steady else _SEARCH_SHARE):
        previous_best = search.best
        search.expand_next_node()
        if search.best is not previous_best and search.best.length <= max_commands:
            output.write(json.dumps([search.best.score, search.best.list_commands()]) + "\n")
    for result in Planner(game, search, rng, max_commands, is_steady).iter_improvements():
        if result:
            output.write(json.dumps([result.score, result.commands]) + "\n")
        if not is_within_share(1):
            break
    output.write("done\n")


if __name__ == "__main__":
    main()
