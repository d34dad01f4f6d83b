"""The commands of `vlmuq`, a module each."""
