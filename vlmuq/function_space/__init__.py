"""Small networks trained under a function-space prior, and their baselines."""
