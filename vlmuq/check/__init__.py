"""Find the wrong labels, the duplicates and the strays in a labelled set."""
