# Five rules for choosing the belief's next labels.
study: next_label
dataset: cifar10
budget: quick
seeds: 5
fast: true
out_dir: figures
