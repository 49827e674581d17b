"""Which controls and rows move an estimate, and what would overturn it. `assemble` is the way in."""
