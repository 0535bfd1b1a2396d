"""Scripted and searching agents, by task."""
