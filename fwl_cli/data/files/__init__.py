"""From a path to a table of parts, in any format."""
