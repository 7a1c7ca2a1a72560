"""What every device's rules are built from: named decisions, a stage's access pattern, and estimates."""
