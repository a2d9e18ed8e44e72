"""What would go wrong, found before any GPU is held."""
