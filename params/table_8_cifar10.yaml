# The CIFAR-10 rows of the paper's Table 8. Run it on a quiet machine.
study: resources
dataset: cifar10
budget: standard
out_dir: figures
