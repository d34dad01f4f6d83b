# Table 5 on a quarter of Fashion-MNIST, where a prior matters more and a run costs less.
study: ablation
dataset: fmnist
train_fraction: 0.25
budget: standard
fast: auto
out_dir: figures
