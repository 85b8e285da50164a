# The functions of a table share one signature, whatever each of them needs.
add_compile_options(-Wno-unused-parameter)

# Shared, so that bench/solve_scipy.py can load it.
add_library(solve_problems SHARED mgh.c mgh_calculus.c boxed.c)
set_target_properties(solve_problems PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(solve_problems PRIVATE ..)
target_link_libraries(solve_problems PRIVATE m)

talweg_test(solve-scipy SOURCES scipy.c host.c LIBRARIES solve_problems ONCE)
