"""How long a schedule will take: by a formula, and by a model learned from trials."""
