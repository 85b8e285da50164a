talweg_test(unused-frozen SOURCES frozen.c LIBRARIES checkpoint_runs)
talweg_test(unused-roles SOURCES roles.c LIBRARIES checkpoint_runs)
talweg_test(unused-changes SOURCES changes.c LIBRARIES checkpoint_runs)
