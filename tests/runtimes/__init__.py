"""Real container runtimes, fed from simulated hosts."""
