# Plain CLIP, BayesVLM and our two calibrations, on about 2,000 images.
study: calibration
dataset: cifar100
budget: quick
seeds: 3
out_dir: figures
