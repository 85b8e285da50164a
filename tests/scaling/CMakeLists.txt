# Oclgrind's plugins are C++. `./run check scaling` installs what this needs.
find_library(OCLGRIND_LIBRARY oclgrind)
if(NOT OCLGRIND_LIBRARY)
  return()
endif()
enable_language(CXX)

add_library(scaling_tally SHARED tally.cpp)
target_compile_options(scaling_tally PRIVATE -fno-rtti -Wno-unused-parameter)
target_link_libraries(scaling_tally PRIVATE ${OCLGRIND_LIBRARY})

add_executable(check-scaling scaling.c)
target_link_libraries(check-scaling PRIVATE test_support scaling_tally)
set_target_properties(check-scaling scaling_tally PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_test(NAME scaling COMMAND ${CMAKE_COMMAND} -E env --unset=TALWEG_DEVICE TALWEG_PROFILE=gpu
                              oclgrind --plugins $<TARGET_FILE:scaling_tally> --num-threads 1
                              --global-mem-size 2147483648 $<TARGET_FILE:check-scaling>)
set_tests_properties(scaling PROPERTIES LABELS check)
