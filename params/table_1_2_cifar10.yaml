# The CIFAR-10 rows of the paper's Tables 1, 2, 9 and 10: all the training data.
study: function_space
dataset: cifar10
budget: standard
ood: svhn,cifar100,corrupted5,corrupted3,corrupted1
fast: auto
out_dir: figures
