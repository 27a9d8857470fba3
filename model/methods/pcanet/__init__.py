"""PCANet: principal component filters, a sign hash and block histograms."""
