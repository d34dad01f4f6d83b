# The second opinion's rivals, with its encoders and labels. They join the table of failure_cifar100.yaml.
study: failure
dataset: cifar100
budget: standard
seeds: 1
fast: true
methods: probe,vilu_dino,dda_static_dino,probe_dino
out_dir: figures
