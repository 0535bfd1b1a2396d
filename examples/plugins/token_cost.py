"""A cost for each token, as a named term of the reward."""

from timed_envs.wrappers import RewardTerm, RewardWrapper


class TokenCost(RewardWrapper):
    def __init__(self, env, price=0.001):
        super().__init__(env, price=price)
        self.price = price

    def get_reward_terms(self, episode):
        token_count = sum(turn.action.generated_tokens for turn in episode.turns)
        # A gate would cancel the cost of a late episode, so a cost is ungated.
        return {"token_cost": RewardTerm(-self.price * token_count, gated=False)}


if __name__ == "__main__":
    from timed_envs.wrappers import TimeReward
    from timed_envs.wrappers.testing import check_reward

    check_reward([TimeReward, TokenCost], properties=["gating", "order", "monotone"])
    print("The cost has every property.")
