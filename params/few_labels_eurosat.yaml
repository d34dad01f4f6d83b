# The belief and a logistic probe, from one label a class to 1,000 in all.
study: few_labels
dataset: eurosat
budget: quick
seeds: 3
fast: true
out_dir: figures
