# Every rival and ablation, on a fifth of the images. Seeds 1 and 2 are stored for belief alone.
study: belief
dataset: cifar10
budget: quick
ood: svhn,cifar100
fast: auto
out_dir: figures
