# A network from scratch, 1,000 labels and unlabelled images, beside its rivals and ablations.
study: belief
dataset: cifar10
budget: standard
seeds: 1
ood: svhn,cifar100
fast: auto
out_dir: figures
