# The Fashion-MNIST rows of the paper's Table 8. Run it on a quiet machine.
study: resources
dataset: fmnist
budget: standard
out_dir: figures
