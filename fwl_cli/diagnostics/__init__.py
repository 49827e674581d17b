"""Explanations and checks built on a fit."""
