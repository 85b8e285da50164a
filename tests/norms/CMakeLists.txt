talweg_test(norms-monitor SOURCES monitor.c LARGE)
talweg_test(norms-adaptive-clip SOURCES adaptive_clip.c LIBRARIES checkpoint_runs LARGE)
