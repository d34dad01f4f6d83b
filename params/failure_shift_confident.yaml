# Our rule of adaptation beside the paper's, under shift.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: auto
scenario: shift
first: 3000
images: 1000
methods: mcm,dda_static,dda_adapt,dda_confident
out_dir: figures
