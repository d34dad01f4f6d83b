# False guarantees in simulated jobs, for five kinds of people.
study: guarantee
dataset: simulated
budget: standard
out_dir: figures
