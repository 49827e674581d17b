"""Pass or fail on expectations and baselines."""
