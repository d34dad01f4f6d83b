"""Uncertainty quantification with, and for, vision-language models."""

__version__ = "0.3.1"
