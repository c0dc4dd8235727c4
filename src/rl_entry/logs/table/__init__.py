"""The parts of `read_log`: from files to cells, from cells to numbers, and on to a log's arrays."""
