# The guarantee, the share to review, and unnamed classes.
study: triage
dataset: cifar10
budget: standard
fast: true
out_dir: figures
