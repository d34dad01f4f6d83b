# vlmuq check beside cleanlab, with simulated mistakes, on a development set.
study: wrong_labels
dataset: clothing
no_class: Other
images: 1200
budget: quick
fast: auto
out_dir: figures
