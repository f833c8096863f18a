"""How well a forest predicts: errors, curves and cutoffs."""
