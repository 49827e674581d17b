"""Records as blocks of words and figures."""
