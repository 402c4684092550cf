"""Writes a kernel as the text of LLVM's IR."""
