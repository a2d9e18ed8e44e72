"""Fit the network of the picture check, and measure it."""
