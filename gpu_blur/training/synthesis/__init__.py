"""Seeded synthetic blur, and the variants that a model is trained on."""
