# What `python -m talweg` runs: the benchmark's check, without what only the benchmark depends on.
# It lies beside the shared library, but links the static one, which needs no search path.
set(sources
    bench/check.c bench/check_main.c bench/harness/launches.c bench/harness/race.c
    bench/harness/session.c bench/harness/table.c bench/step/job.c bench/step/model.c
    bench/step/sparse.c bench/step/talweg.c examples/common/compute.c examples/common/fail.c
    tests/reference/rules.c tests/reference/tensor.c)
set(folders bench examples tests)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM folders PREPEND ${PROJECT_SOURCE_DIR}/)

add_executable(talweg-check ${sources})
target_include_directories(talweg-check PRIVATE ${folders})
target_link_libraries(talweg-check PRIVATE Talweg::talweg_static PkgConfig::CLBlast
                                           PkgConfig::Jansson ${CMAKE_DL_LIBS})
set_target_properties(talweg-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                              ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
install(TARGETS talweg-check DESTINATION talweg COMPONENT python EXCLUDE_FROM_ALL)
