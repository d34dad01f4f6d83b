# Every active-learning strategy, on 2,000 images.
study: active
dataset: cifar10
budget: quick
seeds: 3
out_dir: figures
