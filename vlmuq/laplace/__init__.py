"""Laplace posteriors over CLIP's projections, calibration and active learning."""
