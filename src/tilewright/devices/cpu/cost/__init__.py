"""The formula for a CPU schedule's time."""
