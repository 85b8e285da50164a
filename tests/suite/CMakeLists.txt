# What depends on the machine that runs the tests. ctest reads this folder after all the others.

# The quick suite is in the device's own profile: the other profile's tests get the label "slow".
# On a CPU a few of the GPU's stay, since the GPU's kernels would otherwise not be tried at all.
add_executable(own-profile own_profile.c)
set_target_properties(own-profile PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(own-profile PRIVATE Talweg::talweg)

get_property(twins GLOBAL PROPERTY talweg_twins)
list(TRANSFORM twins APPEND .cpu OUTPUT_VARIABLE slow_on_gpu)
list(REMOVE_ITEM twins formats-q4 interop sparse step-gradient)
list(TRANSFORM twins APPEND .gpu OUTPUT_VARIABLE slow_on_cpu)
set(script ${CMAKE_CURRENT_BINARY_DIR}/label_slow.cmake)
string(CONFIGURE [[
execute_process(COMMAND "$<TARGET_FILE:own-profile>" OUTPUT_VARIABLE profile ERROR_QUIET TIMEOUT 60)
if(profile MATCHES "(^|\n)gpu ")
  set_tests_properties(@slow_on_gpu@ PROPERTIES LABELS slow)
else()
  set_tests_properties(@slow_on_cpu@ PROPERTIES LABELS slow)
endif()
]] text @ONLY)
file(GENERATE OUTPUT ${script} CONTENT "${text}")
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES ${script})

# It looks for every test in the sources, so it needs a build that leaves none out.
if(EXISTS ${python} AND EXISTS ${TALWEG_POCL_ICD} AND TALWEG_REQUIRE_ALL)
  add_test(NAME suite COMMAND ${python} -m pytest ${CMAKE_CURRENT_SOURCE_DIR})
  set_tests_properties(suite PROPERTIES LABELS outside ENVIRONMENT
                       "CTEST=${CMAKE_CTEST_COMMAND};BUILT_TESTS=${PROJECT_BINARY_DIR}/tests")
endif()
