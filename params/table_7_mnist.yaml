# The MNIST row of the paper's Table 7: pictures only.
study: context
dataset: mnist
budget: quick
ood: none
context_size: 36
out_dir: figures
