"""Regression on the dummies of any number of factors."""
