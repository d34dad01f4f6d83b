"""Bayes' rule, a fan of lines and the Laplace stand-in: the ideas under the other packages."""
