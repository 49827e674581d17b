"""The rows that one fit uses."""
