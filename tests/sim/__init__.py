"""Simulated hosts, in the layouts that real ones have and with values of our own."""
