"""Readers of basket and sequence files, and of baskets stored as text."""
