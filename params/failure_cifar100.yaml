# Failure prediction: DDA-UQ, its eight baselines and the second opinion.
study: failure
dataset: cifar100
budget: standard
seeds: 1
fast: true
out_dir: figures
