# BayesVLM by its authors' recipe, with a set on which CLIP is underconfident.
study: pairs
dataset: cifar100
budget: quick
seeds: 1
fast: true
out_dir: figures
