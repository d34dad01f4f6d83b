"""Uncertainty quantification with, and for, vision-language models."""

__version__ = "0.4.0"
