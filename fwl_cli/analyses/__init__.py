"""What the commands other than `fit` work out."""
