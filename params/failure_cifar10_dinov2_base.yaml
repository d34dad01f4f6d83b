# A larger second encoder, which is slow without a GPU.
study: failure
dataset: cifar10
budget: standard
seeds: 1
fast: true
second: facebook/dinov2-base
methods: mcm,probe_dino,second_opinion_dino
out_dir: figures
