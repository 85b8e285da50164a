talweg_test(memory-frozen SOURCES frozen.c LIBRARIES checkpoint_runs)
talweg_test(memory-roles SOURCES roles.c LIBRARIES checkpoint_runs)
talweg_test(memory-changes SOURCES changes.c LIBRARIES checkpoint_runs)
