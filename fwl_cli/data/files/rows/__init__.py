"""Rows that are no observations, in any format: totals, and what a survey puts under its header."""
