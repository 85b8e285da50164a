# What `python -m talweg` runs: the benchmark's check, without what only the benchmark depends on.
# It lies beside the shared library.
set(sources
    bench/check.c bench/check_main.c bench/harness/launches.c bench/harness/race.c
    bench/harness/session.c bench/harness/table.c bench/step/job.c bench/step/model.c
    bench/step/sparse.c bench/step/talweg.c examples/common/compute.c examples/common/fail.c
    tests/reference/rules.c tests/reference/soap.c tests/reference/tensor.c)
set(folders bench examples tests)
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
list(TRANSFORM folders PREPEND ${PROJECT_SOURCE_DIR}/)

add_executable(talweg-check ${sources})
target_include_directories(talweg-check PRIVATE ${folders})
target_link_libraries(talweg-check PRIVATE Talweg::talweg Talweg::Jansson m ${CMAKE_DL_LIBS})
set_target_properties(
  talweg-check PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}
                          INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)

# What pip puts in the package. A wheel holds no symbolic links, so the library has only one name.
if(SKBUILD)
  set_property(TARGET talweg PROPERTY VERSION)
  set_property(TARGET talweg PROPERTY SOVERSION)
  set_property(TARGET talweg PROPERTY SUFFIX .so)
  install(TARGETS talweg talweg-check DESTINATION talweg)
endif()
