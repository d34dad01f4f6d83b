# The Fashion-MNIST row of the paper's Table 7, and the generators compared on development sets.
study: context
dataset: fmnist
train_fraction: 0.25
budget: quick
ood: cifar100,eurosat
seeds: 3
epochs: 8
out_dir: figures
