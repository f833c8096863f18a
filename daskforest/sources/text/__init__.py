"""How cells of text become numbers, dates and levels."""
