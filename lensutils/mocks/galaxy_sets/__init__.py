"""Sets of galaxy pictures, generated or read from files, behind one interface."""
