talweg_test(host SOURCES loans.c LIBRARIES checkpoint_runs)
