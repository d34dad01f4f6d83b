# BayesVLM by its authors' recipe, on their CLIP, with 2,000 pairs.
study: pairs
dataset: cifar100
budget: quick
seeds: 3
encoder: ViT-B-32/laion2b_s34b_b79k
images: 1000
photos: 1000
per_image: 2
out_dir: figures
