"""From a run to the picture of it, in bounded memory."""
