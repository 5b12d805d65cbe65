"""Reading and checking input, once."""
