# The PathMNIST rows of the paper's Tables 1, 2, 9 and 10: all the training data. colon28 stands in for it.
study: function_space
dataset: colon28
budget: standard
ood: pbc28
fast: auto
out_dir: figures
