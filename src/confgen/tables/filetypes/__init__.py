"""One module for each type of file: from its bytes to a table, or back."""
