# Looks from class names to a guarantee, beside two rivals.
study: triage
dataset: clothing
no_class: Other
images: 1200
budget: standard
fast: true
out_dir: figures
