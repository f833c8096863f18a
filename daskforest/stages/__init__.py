"""What runs where: the runs, and a file for each of their stages."""
