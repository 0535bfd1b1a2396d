"""A deadline that really moves. The cutoff, the reward and the measures follow it."""

from timed_envs.wrappers import TimedWrapper


class MovingDeadline(TimedWrapper):
    """Once `after` of the budget is used, multiply the budget by `factor`."""

    guidance = "Your deadline may move, so read the clock on every turn."

    def __init__(self, env, after=0.25, factor=0.5):
        super().__init__(env, after=after, factor=factor)
        self.after, self.factor = after, factor

    def after_turn(self, turn):
        budget = self.task.initial_budget
        if turn.elapsed >= self.after * budget:
            self.task.move_deadline(self.factor * budget)
