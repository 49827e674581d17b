"""Rows to CSV or Parquet."""
