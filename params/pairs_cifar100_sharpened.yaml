# BayesVLM by its authors' recipe, with a CLIP made overconfident.
study: pairs
dataset: cifar100
budget: quick
seeds: 1
fast: true
sharpness: 2
out_dir: figures
