# The Fashion-MNIST rows of the paper's Tables 3, 4, 11 and 12: a quarter of the training data.
study: function_space
dataset: fmnist
train_fraction: 0.25
budget: standard
fast: auto
out_dir: figures
