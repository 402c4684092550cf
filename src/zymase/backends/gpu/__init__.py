"""What a module needs to run on a GPU."""
