"""TileLang kernels for the cases that have no example there. Each module imports TileLang."""
