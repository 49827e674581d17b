"""Every subset of some controls, from the sums of one model."""
