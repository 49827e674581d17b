"""Where a pass runs, and in how much memory."""
