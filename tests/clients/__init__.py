"""Real database drivers behind one small interface."""
