"""Parameters, studies, records and tables."""
