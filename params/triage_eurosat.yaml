# Looks from class names to a guarantee, beside two rivals.
study: triage
dataset: eurosat
images: 2000
budget: standard
fast: true
out_dir: figures
