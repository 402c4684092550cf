"""`x[key]`, and the functions that read or write by indices, masks or conditions."""
