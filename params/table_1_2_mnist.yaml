# The MNIST rows of the paper's Tables 1, 2, 9 and 10: all the training data.
study: function_space
dataset: mnist
budget: standard
ood: fmnist,notmnist,corrupted3,corrupted5
fast: auto
out_dir: figures
