"""What the controls and effects leave of any columns: rank, conditioning and leverage."""
