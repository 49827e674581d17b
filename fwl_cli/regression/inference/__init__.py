"""From a fitted model to estimates, tests and warnings."""
