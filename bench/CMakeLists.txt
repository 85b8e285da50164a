# The benchmark uses only the public headers, and checks its results against tests/reference.
if(NOT UNIX)
  talweg_leave_out(talweg-bench "Linux or macOS")
  return()
endif()
talweg_find(LBFGS liblbfgs)
talweg_needs(talweg-bench example_common Talweg::CLBlast Talweg::LBFGS)

file(GLOB sources CONFIGURE_DEPENDS harness/*.c step/*.c)
file(GLOB kernels CONFIGURE_DEPENDS step/*.cl step/*.py)
add_library(bench_common STATIC ${sources})
talweg_embed(bench_common bench_kernels source_ ${CMAKE_CURRENT_SOURCE_DIR} ${kernels})
target_include_directories(bench_common PUBLIC .)
target_link_libraries(bench_common PUBLIC example_common plain_reference Talweg::CLBlast
                                          Talweg::Jansson ${CMAKE_DL_LIBS})

add_executable(talweg-bench main.c check.c solve.c tune.c workloads.c)
target_link_libraries(talweg-bench PRIVATE bench_common Talweg::LBFGS)

if(TARGET Talweg::mpi)
  add_executable(talweg-bench-sharded sharded.c)
  target_link_libraries(talweg-bench-sharded PRIVATE bench_common Talweg::mpi)
endif()

# races/fit.py loads this.
talweg_find(MINPACK cminpack)
talweg_needs("the benchmark's MINPACK" Talweg::MINPACK)
add_library(bench_minpack MODULE minpack.c)
target_link_libraries(bench_minpack PRIVATE Talweg::MINPACK m)
add_dependencies(talweg-bench bench_minpack)
