"""Hand a sheet's labels on to other tools."""
