"""From a schedule to loops over flat buffers."""
