"""Vendor facts: one manager for each family of accelerators."""
