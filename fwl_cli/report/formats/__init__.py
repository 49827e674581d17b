"""Blocks and records as text, JSON, CSV, Markdown, LaTeX or JUnit."""
