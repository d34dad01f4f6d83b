# Plain CLIP, BayesVLM and our own methods, on 1,200 images.
study: calibration
dataset: clothing
no_class: Other
images: 1200
budget: quick
seeds: 3
fast: true
out_dir: figures
