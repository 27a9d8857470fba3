"""Labelled images in memory, their near-duplicates and their subsets: what training takes."""
