"""Context images for the function-space prior: describe, write prompts, render, embed."""

DEFAULT_DESCRIBER = "HuggingFaceTB/SmolVLM-500M-Instruct"
REQUIREMENTS = "Keep the same visual style, and vary everything else."
MAX_IMAGES = 1_000_000
