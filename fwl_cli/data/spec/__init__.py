"""From the options as typed to a model."""
