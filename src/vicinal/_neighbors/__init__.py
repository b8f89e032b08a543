"""Neighbor lists: arguments become a `Request`, which a backend turns into a result."""
