"""Experience as columns: sampling it, and keeping it for replay."""
