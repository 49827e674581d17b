"""Frozen plain data: what is asked and what is answered."""
