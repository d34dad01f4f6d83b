"""From a folder of images to labels that say which ones need a human."""
