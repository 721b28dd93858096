"""The one door to the machine: live, below a root, or replayed from a snapshot."""
