# A first look at CIFAR-10 against SVHN.
study: function_space
dataset: cifar10
budget: quick
out_dir: figures
