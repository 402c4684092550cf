"""What rewritten code runs for `if`, loops, `try` and the operators."""
