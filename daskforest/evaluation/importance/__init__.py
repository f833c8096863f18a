"""What each input does for a forest."""
