"""Batches to a fit. Arrays only: nothing here knows a file or a data frame."""
