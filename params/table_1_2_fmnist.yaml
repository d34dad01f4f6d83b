# The Fashion-MNIST rows of the paper's Tables 1, 2, 9 and 10: all the training data.
study: function_space
dataset: fmnist
budget: standard
ood: mnist,notmnist
fast: auto
out_dir: figures
