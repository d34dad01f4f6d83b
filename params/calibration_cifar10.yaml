# Plain CLIP, BayesVLM and our own methods, on about 2,000 images.
study: calibration
dataset: cifar10
budget: quick
seeds: 3
fast: true
out_dir: figures
