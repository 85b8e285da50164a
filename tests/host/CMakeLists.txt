talweg_test(host SOURCES loans.c LIBRARIES checkpoint_runs)
talweg_test(host-slabs SOURCES slabs.c)
