"""Tables in files: rows in, and results out."""
