# The functions of a table share one signature, whatever each of them needs.
add_compile_options(-Wno-unused-parameter)

# Shared, so that record_scipy.py can load it.
add_library(solve_problems SHARED mgh.c mgh_calculus.c boxed.c)
set_target_properties(solve_problems PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(solve_problems PRIVATE ..)
target_link_libraries(solve_problems PRIVATE m)

add_library(solve_host STATIC host.c)
target_link_libraries(solve_host PUBLIC test_support)

# The launch profile shows only in the vector passes, so the other tests run in one.
talweg_test(solve-passes SOURCES passes.c LIBRARIES solve_host LARGE)
talweg_test(solve-squares SOURCES squares.c LIBRARIES solve_host)
talweg_test(solve-traffic SOURCES traffic.c LIBRARIES solve_host ${CMAKE_DL_LIBS})
target_compile_definitions(test-solve-traffic PRIVATE _GNU_SOURCE)
foreach(name api cases examine theory units)
  talweg_test(solve-${name} SOURCES ${name}.c LIBRARIES solve_host ONCE)
endforeach()
talweg_test(solve-dense SOURCES dense.c LIBRARIES solve_host Talweg::CLBlast)
talweg_test(solve-scipy SOURCES scipy.c LIBRARIES solve_host solve_problems ONCE)

talweg_needs(test-solve-logistic talweg-logistic)
talweg_test(solve-logistic SOURCES logistic.c ONCE LARGE)
target_compile_definitions(test-solve-logistic PRIVATE
                           TALWEG_LOGISTIC="$<TARGET_FILE:talweg-logistic>")
add_dependencies(test-solve-logistic talweg-logistic)
