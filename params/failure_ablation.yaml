# DDA-UQ's ablation, (a) to (e).
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: ablation
labels: 3000
out_dir: figures
