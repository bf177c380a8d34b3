"""The `segrank` command: one file for each subcommand."""
