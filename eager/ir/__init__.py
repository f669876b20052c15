"""The one form of a recorded program: how it is made, printed, interpreted and planned."""
