"""Figures of the experiments beyond the two papers."""
