"""A picture as an image file, or as text for a terminal."""
