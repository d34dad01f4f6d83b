# Looks from class names to a guarantee, with the photos of no class left in.
study: triage
dataset: clothing
no_class: Other
images: 1200
strays: true
budget: standard
fast: true
out_dir: figures
