# The fuzzer shares these two, which need no test framework.
add_library(checkpoint_zoo STATIC zoo.c seal.c)
target_include_directories(checkpoint_zoo PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(checkpoint_zoo PRIVATE Talweg::Jansson Talweg::xxHash)

add_library(checkpoint_runs STATIC runs.c $<IF:$<BOOL:${WIN32}>,../windows/folders.c,posix.c>)
target_link_libraries(checkpoint_runs PUBLIC checkpoint_zoo test_support)

# Saving and loading launch no kernel, so one profile serves.
foreach(name resume options format1 released export stored relay)
  talweg_test(checkpoint-${name} SOURCES ${name}.c LIBRARIES checkpoint_runs ONCE)
endforeach()
# The gradient norm is summed differently in each profile.
talweg_test(checkpoint-rows SOURCES rows.c LIBRARIES checkpoint_runs)

if(NOT UNIX)
  return()
endif()
foreach(name refusals weights saving every_rule)
  talweg_test(checkpoint-${name} SOURCES ${name}.c LIBRARIES checkpoint_runs ONCE)
endforeach()
add_test(NAME checkpoint-saving.large COMMAND test-checkpoint-saving)
set_tests_properties(checkpoint-saving.large PROPERTIES ENVIRONMENT CK_INCLUDE_TAGS=large)
set_tests_properties(checkpoint-saving.large checkpoint-every_rule checkpoint-relay PROPERTIES LABELS check)

if(EXISTS ${python})
  add_test(NAME checkpoint-python
           COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/python_reads.py $<TARGET_FILE:talweg>)
  set_tests_properties(checkpoint-python PROPERTIES LABELS outside)
endif()
