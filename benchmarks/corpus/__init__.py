"""Other people's functions, as they are installed: do they compile, and differentiate?"""
