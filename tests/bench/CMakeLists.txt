talweg_needs("the benchmark's tests" talweg-bench)

talweg_test(bench SOURCES bench.c ONCE LIBRARIES Talweg::Jansson)
target_compile_definitions(test-bench PRIVATE TALWEG_BENCH="$<TARGET_FILE:talweg-bench>")
add_dependencies(test-bench talweg-bench)

# Libraries to preload, each of which stands in for a machine with a fault.
foreach(fault lost_launches crashing_driver)
  add_library(${fault} MODULE ${fault}.c)
  set_target_properties(${fault} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_compile_definitions(${fault} PRIVATE _GNU_SOURCE)
  target_link_libraries(${fault} PRIVATE OpenCL::OpenCL ${CMAKE_DL_LIBS})
  string(TOUPPER ${fault} macro)
  target_compile_definitions(test-bench PRIVATE ${macro}="$<TARGET_FILE:${fault}>")
  add_dependencies(test-bench ${fault})
endforeach()
target_compile_definitions(test-bench PRIVATE UNLISTED_CARD="$<TARGET_FILE:unlisted_card>")
add_dependencies(test-bench unlisted_card)

add_test(NAME bench.all COMMAND test-bench)
set_tests_properties(bench.all PROPERTIES LABELS check ENVIRONMENT CK_INCLUDE_TAGS=large)

if(EXISTS ${python})
  set(pytest ${python} -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
  add_test(NAME bench.report COMMAND ${pytest})
  add_test(NAME bench.report.exhaustive COMMAND ${pytest} -m exhaustive)
  set_tests_properties(bench.report bench.report.exhaustive PROPERTIES ENVIRONMENT
                       "PYTHONPATH=${PROJECT_SOURCE_DIR}/python;TALWEG_LIBRARY=$<TARGET_FILE:talweg>")
  set_tests_properties(bench.report PROPERTIES LABELS outside)
  set_tests_properties(bench.report.exhaustive PROPERTIES LABELS check DEPENDS bench.all)
endif()
