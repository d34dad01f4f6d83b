# BayesVLM by its authors' recipe, with a set on which CLIP is overconfident.
study: pairs
dataset: eurosat
budget: quick
seeds: 1
fast: true
out_dir: figures
