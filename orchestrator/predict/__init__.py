"""A model on new files, here or on Ray Data."""
