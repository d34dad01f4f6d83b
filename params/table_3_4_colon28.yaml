# The PathMNIST rows of the paper's Tables 3, 4, 11 and 12: part of the training data. colon28 stands in for it.
study: function_space
dataset: colon28
train_fraction: 0.15
budget: standard
ood: pbc28
fast: auto
out_dir: figures
