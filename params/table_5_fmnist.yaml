# The Fashion-MNIST rows of the paper's Table 5, with our two further arms.
study: ablation
dataset: fmnist
budget: standard
fast: auto
out_dir: figures
