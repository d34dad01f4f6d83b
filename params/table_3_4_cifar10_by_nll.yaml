# As table_3_4_cifar10.yaml, under the paper's own selection rule. It reuses those trials.
study: function_space
dataset: cifar10
train_fraction: 0.25
budget: standard
ood: svhn,cifar100,corrupted5,corrupted3,corrupted1
methods: vlm_fs_eb,fs_eb,gfsvi
selection: nll
fast: auto
out_dir: figures
