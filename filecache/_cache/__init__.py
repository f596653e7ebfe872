"""One decorated loader: its keys, its table, and the way of a call through them."""
