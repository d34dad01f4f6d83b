# The MNIST rows of the paper's Tables 3, 4, 11 and 12: part of the training data.
study: function_space
dataset: mnist
train_fraction: 0.25
budget: standard
ood: fmnist,notmnist,corrupted3,corrupted5
fast: auto
out_dir: figures
