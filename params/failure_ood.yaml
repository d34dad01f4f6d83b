# DDA-UQ's OOD scenario.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: ood
ood: cifar100,flowers102
labels: 3000
images: 2000
out_dir: figures
