"""The input's rows with residual columns added."""
