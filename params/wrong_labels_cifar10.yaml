# vlmuq check beside cleanlab, on the first 3,000 training images with CIFAR-10N's real mistakes.
# nbs/results/wrong_labels.ipynb says how to make cifar10n_labels.npz in $VLMUQ_DATA.
study: wrong_labels
dataset: cifar10
label_sets: cifar10n_labels
images: 3000
budget: quick
fast: auto
out_dir: figures
