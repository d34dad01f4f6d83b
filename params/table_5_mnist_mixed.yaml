# Our arm vlm_mixed, to set beside the runs of table_3_4_mnist.yaml.
study: ablation
dataset: mnist
train_fraction: 0.25
budget: standard
ood: fmnist,notmnist,corrupted3,corrupted5
methods: vlm_mixed
fast: auto
out_dir: figures
