"""Each module's functions take a `Lab`, start what they need, and yield rows."""
