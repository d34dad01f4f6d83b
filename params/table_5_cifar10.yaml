# The CIFAR-10 rows of the paper's Table 5, with our two further arms.
study: ablation
dataset: cifar10
budget: standard
ood: svhn,corrupted5
out_dir: figures
