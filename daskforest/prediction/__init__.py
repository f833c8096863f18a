"""The public Forest, and what is made from it."""
