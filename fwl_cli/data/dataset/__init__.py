"""Columns, typed and coded once."""
