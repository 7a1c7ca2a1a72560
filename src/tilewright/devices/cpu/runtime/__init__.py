"""Loading and calling machine code, and the thread pool that it runs on."""
