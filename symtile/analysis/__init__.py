"""How the tiles of an output read each value of a graph, and which sizes that allows."""
