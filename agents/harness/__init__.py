"""Agents that own their loop, and call the env for each turn."""
