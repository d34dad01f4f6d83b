# DDA-UQ's multi-label scenario, constructed.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: multi_label
labels: 1000
images: 1000
out_dir: figures
