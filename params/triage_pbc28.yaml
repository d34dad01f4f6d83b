# The guarantee, the share to review, and unnamed classes.
study: triage
dataset: pbc28
budget: standard
fast: true
out_dir: figures
