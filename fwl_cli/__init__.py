"""Residualized regression on data files."""
