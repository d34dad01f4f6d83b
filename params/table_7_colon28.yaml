# The medical row of the paper's Table 7: pictures only. colon28 stands in for PathMNIST.
study: context
dataset: colon28
budget: quick
ood: none
context_size: 36
out_dir: figures
