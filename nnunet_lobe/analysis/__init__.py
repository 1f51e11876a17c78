"""Accuracy metrics, comparisons and per-lobe measurements. Imports no torch."""
