"""Random keys, hyperparameter variables, lazy arrays and splits."""
