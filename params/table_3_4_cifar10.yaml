# The CIFAR-10 rows of the paper's Tables 3, 4, 11 and 12: a quarter of the training data.
study: function_space
dataset: cifar10
train_fraction: 0.25
budget: standard
ood: svhn,cifar100,corrupted5,corrupted3,corrupted1
fast: auto
out_dir: figures
