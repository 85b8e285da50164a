# Programs that use only the public headers.
