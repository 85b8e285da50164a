# What only Windows has. ./run check windows builds and runs these.
talweg_test(windows SOURCES files.c LIBRARIES checkpoint_runs ONCE)

# A DLL's import library has to follow each archive that calls it.
target_link_libraries(checkpoint_zoo PRIVATE Talweg::talweg)

# So that getenv gives it its path in UTF-8.
target_sources(test-checkpoint-relay PRIVATE ${PROJECT_SOURCE_DIR}/examples/common/utf8.rc)
