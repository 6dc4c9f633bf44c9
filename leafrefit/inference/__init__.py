"""Predictions, metrics and distributions of a trained model."""
