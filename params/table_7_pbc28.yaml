# The medical row of the paper's Table 7: pictures only. Blood cells (pbc28) stand in for its tissue.
study: context
dataset: pbc28
budget: quick
ood: none
context_size: 36
out_dir: figures
