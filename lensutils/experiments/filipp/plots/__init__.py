"""The figures of the chapters on Filipp et al."""
