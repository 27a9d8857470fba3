"""A free-running pipeline for each type of integer stage. ``selection.py`` maps stages to them."""
