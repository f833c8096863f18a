"""What a command runs: each job puts stages in order."""
