"""Vision-language encoders behind one feature cache."""

DEFAULT_ENCODER = "ViT-B-32/openai"
SECOND_ENCODER = "facebook/dinov2-small"
