# Five rules for choosing the belief's next labels.
study: next_label
dataset: clothing
no_class: Other
images: 1200
budget: quick
seeds: 5
fast: true
out_dir: figures
