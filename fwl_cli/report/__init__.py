"""Results to text and pictures. Renderers compute nothing."""
