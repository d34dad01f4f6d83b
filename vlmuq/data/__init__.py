"""Images, data sets, the context-set file and storage."""
