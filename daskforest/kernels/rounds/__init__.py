"""The kernels that grow large nodes from histograms, and gather the rows of small ones."""
