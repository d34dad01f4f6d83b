# DDA-UQ's scenario of distribution shift, constructed.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: shift
labels: 3000
images: 1000
out_dir: figures
