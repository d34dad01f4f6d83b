# The second opinion and its rivals, on the same encoders, labels and images.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: auto
first: 20000
labels: 20000
images: 5000
methods: second_opinion_dino,probe_dino,second_opinion,probe,mcm,vilu_dino,dda_static_dino,vilu,dda_static
out_dir: figures
