"""Trees, the record of a trained model, its mean vote, pruning and the file formats."""
