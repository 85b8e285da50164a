# What only Windows has. ./run check windows builds and runs these.
talweg_test(windows SOURCES files.c LIBRARIES checkpoint_runs ONCE)

target_link_libraries(checkpoint_zoo PRIVATE Talweg::talweg)

add_executable(quickstart-static ${PROJECT_SOURCE_DIR}/examples/quickstart.c)
target_link_libraries(quickstart-static PRIVATE Talweg::talweg_static)

# Its path comes from the environment.
target_sources(test-checkpoint-relay PRIVATE ${PROJECT_SOURCE_DIR}/examples/common/utf8.rc)
