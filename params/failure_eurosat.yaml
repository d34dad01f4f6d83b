# Failure prediction: DDA-UQ, its eight baselines and the second opinion.
study: failure
dataset: eurosat
budget: standard
seeds: 1
fast: true
out_dir: figures
