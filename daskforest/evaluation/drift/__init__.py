"""How far new rows lie from the training rows."""
