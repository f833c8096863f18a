"""What lies on the workers: the source, blocks of bins and trees, and the memory they may take."""
