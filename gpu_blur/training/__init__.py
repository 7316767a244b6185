"""Labelled data, blur synthesis, fitting and evaluation."""
