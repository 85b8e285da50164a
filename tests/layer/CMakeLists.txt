# A suite that links test_layer calls layer_install before its first OpenCL call.
add_library(test_layer SHARED layer.c buffers.c entry.c)
set_target_properties(test_layer PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_compile_definitions(test_layer PRIVATE LAYER_PATH="$<TARGET_FILE:test_layer>")

# The library's own objects, with their allocations routed through heap.c.
add_library(test_heap INTERFACE)
target_sources(test_heap INTERFACE heap.c $<TARGET_OBJECTS:talweg_objects>)
target_link_libraries(test_heap INTERFACE talweg_objects)
foreach(function malloc calloc realloc strdup)
  target_link_options(test_heap INTERFACE LINKER:--wrap=${function})
endforeach()

talweg_test(calls SOURCES calls.c ONCE LIBRARIES test_layer test_heap)
talweg_test(peaks SOURCES peaks.c ONCE LIBRARIES test_layer)

talweg_test(faults SOURCES faults.c optimizer_scenarios.c solver_scenarios.c fit_scenarios.c ONCE
            LIBRARIES test_layer test_heap)
target_link_options(test-faults PRIVATE -fsanitize=leak)
set(suppressions ${PROJECT_SOURCE_DIR}/scripts/lsan.supp)
set_tests_properties(faults PROPERTIES LABELS check ENVIRONMENT
                     "OCL_ICD_VENDORS=${vendors}pocl/;LSAN_OPTIONS=suppressions='${suppressions}':print_suppressions=0:intercept_tls_get_addr=0")
set_tests_properties(calls peaks faults PROPERTIES DISABLED ${loader_lacks_layers})

add_test(NAME faults.coverage COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/coverage.sh
                                      $<TARGET_FILE:talweg>)
set_tests_properties(faults.coverage PROPERTIES LABELS check)
