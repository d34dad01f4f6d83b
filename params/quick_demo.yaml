# What `make demo` prints.
study: function_space
dataset: demo
budget: quick
out_dir: figures
