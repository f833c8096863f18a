"""From locations and frames to Arrow batches."""
