# How many labels each predictor needs.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: share
labels: 3000
out_dir: figures
