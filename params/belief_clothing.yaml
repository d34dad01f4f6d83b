# What `vlmuq train` does by default, with 20 labels a class and a tenth of strays.
study: belief
dataset: clothing
budget: standard
methods: belief,encoders
ood: flickr8k,flowers102
seeds: 1
fast: auto
out_dir: figures
no_class: Other
