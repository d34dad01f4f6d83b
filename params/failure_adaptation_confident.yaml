# Our rule of adaptation, on untidy streams.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: auto
scenario: adaptation
ood: cifar100
first: 3000
images: 1000
methods: dda_static,dda_confident
out_dir: figures
