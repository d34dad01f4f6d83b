# Untidy streams, and the batch size.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
scenario: adaptation
methods: mcm,dda_static,dda_base,dda_adapt
ood: cifar100,eurosat
labels: 3000
images: 1000
out_dir: figures
