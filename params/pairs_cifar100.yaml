# BayesVLM by its authors' recipe, on their CLIP, with all the pairs.
study: pairs
dataset: cifar100
budget: quick
seeds: 3
encoder: ViT-B-32/laion2b_s34b_b79k
out_dir: figures
