"""The process that runs a story. It has no `timed_envs` on its path, so imports are relative."""
