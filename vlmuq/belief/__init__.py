"""One Gaussian process on the embeddings, given class names, labels or a batch."""

MAX_CLASSES = 2000
