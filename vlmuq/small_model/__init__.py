"""From a few labels to a small network that doubts, and from any saved model to a table."""

BACKBONE, PHOTO_SIDE = "timm:mobilenetv3_large_100.ra_in1k", 96
