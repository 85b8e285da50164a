# The benchmark uses only the public headers.
