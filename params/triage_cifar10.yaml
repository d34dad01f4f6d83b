# Looks from class names to a guarantee, beside two rivals.
study: triage
dataset: cifar10
images: 2000
budget: standard
fast: true
out_dir: figures
