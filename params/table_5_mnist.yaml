# The MNIST rows of the paper's Table 5, with our two further arms.
study: ablation
dataset: mnist
budget: standard
out_dir: figures
