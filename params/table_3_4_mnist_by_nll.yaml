# As table_3_4_mnist.yaml, under the paper's own selection rule. It reuses those trials.
study: function_space
dataset: mnist
train_fraction: 0.25
budget: standard
ood: fmnist,notmnist,corrupted3,corrupted5
methods: vlm_fs_eb,fs_eb,gfsvi
selection: nll
fast: auto
out_dir: figures
