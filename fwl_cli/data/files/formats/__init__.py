"""Each format other than delimited text, as a `Sheet`."""
