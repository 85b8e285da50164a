talweg_needs(gpu-variants example_common)

# scripts/check.sh and scripts/lint.sh run this.
add_executable(gpu-variants variants.c pair.c)
set_target_properties(gpu-variants PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(gpu-variants PRIVATE example_common ${CMAKE_DL_LIBS})
