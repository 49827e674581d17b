"""From SQL text to a Polars expression, and the steps that must run before it."""
