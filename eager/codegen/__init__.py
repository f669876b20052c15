"""From Blocks to loop nests, which either back end can print."""
