"""How a transform calls a user's function: as it is, converted by ``eager.capture``, or giving way to plain Python."""
