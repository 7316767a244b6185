"""Patch sums, and the feature sets made from them."""
