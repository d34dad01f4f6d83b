# Every rival and ablation, on a fifth of the images.
study: belief
dataset: cifar10
budget: quick
ood: svhn,cifar100
fast: auto
out_dir: figures
