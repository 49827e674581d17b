"""Delimited text: its encoding, dialect and records."""
