"""The write path: from a group of writes to a committed version, and the upkeep that follows."""
