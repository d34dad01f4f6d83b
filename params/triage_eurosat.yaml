# The guarantee, the share to review, and unnamed classes.
study: triage
dataset: eurosat
budget: standard
fast: true
out_dir: figures
