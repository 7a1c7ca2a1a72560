"""Every decision about the order in which a tensor's dimensions are stored."""
