# The CIFAR-10 row of the paper's Table 7, and the generators compared on development sets.
study: context
dataset: cifar10
train_fraction: 0.25
budget: quick
methods: recombined,guided,rearranged
ood: cifar100,eurosat,flowers102
epochs: 10
out_dir: figures
