# The benchmark uses only the public headers.
pkg_check_modules(LBFGS REQUIRED IMPORTED_TARGET liblbfgs)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/bench/sharded/[^/]*$")
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cl step/*.py)
add_executable(talweg-bench ${sources})
talweg_embed(talweg-bench bench_kernels source_ ${CMAKE_CURRENT_SOURCE_DIR} ${kernels})
target_include_directories(talweg-bench PRIVATE .)
target_link_libraries(talweg-bench PRIVATE example_common PkgConfig::Jansson PkgConfig::LBFGS
                                           Threads::Threads ${CMAKE_DL_LIBS})

if(TARGET Talweg::mpi)
  add_executable(talweg-bench-sharded sharded/main.c step/model.c)
  target_include_directories(talweg-bench-sharded PRIVATE .)
  target_link_libraries(talweg-bench-sharded PRIVATE example_common Talweg::mpi)
endif()
