# As table_3_4_fmnist.yaml, under the paper's own selection rule. It reuses those trials.
study: function_space
dataset: fmnist
train_fraction: 0.25
budget: standard
methods: vlm_fs_eb,fs_eb,gfsvi
selection: nll
fast: auto
out_dir: figures
