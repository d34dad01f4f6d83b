"""Side-by-side timings. `make bench` runs them all and writes figures/benchmarks.csv."""
