"""The figures of Part I, which the parent package exports."""
