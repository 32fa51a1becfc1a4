"""Building, training and evaluating the models that recipes specify. A recipe is data and cannot run code."""
