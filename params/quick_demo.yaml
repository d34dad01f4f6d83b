# A first look at the prior, on the built-in set.
study: function_space
dataset: demo
budget: quick
out_dir: figures
