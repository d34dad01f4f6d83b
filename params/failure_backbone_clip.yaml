# The default backbone, on the labels and images of the SigLIP run.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
methods: mcm,vilu,dda_static,dda_base,dda_adapt,second_opinion,second_opinion_dino
labels: 600
images: 600
out_dir: figures
