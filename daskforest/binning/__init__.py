"""From typed columns to blocks of bins."""
