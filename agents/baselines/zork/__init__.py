"""Agents for Zork I and Jericho's other games."""
