"""From terms to blocks of columns, and their cross-products."""
