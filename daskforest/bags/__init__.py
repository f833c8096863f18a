"""Which rows a tree sees."""
