# The built-in set, with outlier exposure, and with blood cells, on which no recipe was designed.
study: function_space
dataset: demo
budget: quick
methods: vlm_fs_eb,outlier_exposure,dropout
ood: demo_mnist,pbc28
out_dir: figures
