talweg_needs("the benchmark's tests" talweg-bench)

talweg_test(bench SOURCES bench.c ONCE LIBRARIES Talweg::Jansson)
target_compile_definitions(test-bench PRIVATE TALWEG_BENCH="$<TARGET_FILE:talweg-bench>")
add_dependencies(test-bench talweg-bench)

add_library(lost_launches MODULE lost_launches.c)
set_target_properties(lost_launches PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_definitions(lost_launches PRIVATE _GNU_SOURCE)
target_link_libraries(lost_launches PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
target_compile_definitions(test-bench PRIVATE LOST_LAUNCHES="$<TARGET_FILE:lost_launches>")
add_dependencies(test-bench lost_launches)

add_test(NAME bench.all COMMAND test-bench)
set_tests_properties(bench.all PROPERTIES LABELS check ENVIRONMENT CK_INCLUDE_TAGS=large)

if(EXISTS ${python})
  add_test(NAME bench.report COMMAND ${python} -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(bench.report PROPERTIES LABELS outside ENVIRONMENT
                       "PYTHONPATH=${PROJECT_SOURCE_DIR}/python;TALWEG_LIBRARY=$<TARGET_FILE:talweg>")
endif()
