"""Models that learn from trials how to order schedules."""
