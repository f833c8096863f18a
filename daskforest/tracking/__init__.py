"""MLflow: what is logged of a run, and the model as MLflow loads it."""
