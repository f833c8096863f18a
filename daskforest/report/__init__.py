"""What people read: the terminal, a notebook and the page."""
