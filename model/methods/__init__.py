"""A package for each method, with its recipe class, learner and scikit-learn transformer."""
