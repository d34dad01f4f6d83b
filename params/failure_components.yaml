# The number of mixture components.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: components
labels: 3000
out_dir: figures
