"""Where the runs of earlier releases lie. The README of each folder says how they were made."""

from pathlib import Path

FORMAT_1 = Path(__file__).with_name("format-1")
FORMAT_2 = Path(__file__).with_name("format-2")

# The training rows of format 1's run "growing", and its inputs.
ROWS = FORMAT_1 / "training.parquet"
INPUTS = ["x", "gappy", "count", "colour", "city", "flag", "fine", "code", "day"]
