"""The commands, their shared options, and the mapping of errors to exit codes."""
