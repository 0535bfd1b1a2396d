"""Language models: the agent that prompts one, and the back ends."""
