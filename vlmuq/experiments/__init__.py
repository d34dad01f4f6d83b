"""Studies, and the runs that they are made of."""
