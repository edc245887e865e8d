"""The views whose rows are the model's layers, weights or ops."""
