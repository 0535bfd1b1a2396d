"""The `timed-envs` command, a file for each subcommand. Heavy imports wait until one runs."""
