"""Makers of context images for the function-space prior."""
