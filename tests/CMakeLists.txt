# The benchmark uses this too, and it needs no test framework.
add_subdirectory(reference)

talweg_find(Check check check Check::checkShared Check::check)
talweg_needs("the tests" Talweg::Check)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
target_link_libraries(test_support PUBLIC Talweg::talweg Talweg::Check m)
if(TARGET Talweg::CLBlast)
  target_compile_definitions(test_support PRIVATE WITH_CLBLAST)
endif()

# talweg_test(NAME SOURCES file... [LIBRARIES lib...] [ONCE]) builds test-NAME, and runs it in
# both launch profiles, or with ONCE in the device's own.
function(talweg_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test ONCE "" "SOURCES;LIBRARIES")
  set(outside ${test_LIBRARIES})
  list(FILTER outside INCLUDE REGEX ::)
  talweg_can_build(possible test-${name} ${outside})
  if(NOT possible)
    return()
  endif()
  add_executable(test-${name} ${test_SOURCES})
  set_target_properties(test-${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                ${PROJECT_BINARY_DIR}/tests/bin)
  target_link_libraries(test-${name} PRIVATE test_support ${test_LIBRARIES})
  if(test_ONCE)
    add_test(NAME ${name} COMMAND test-${name})
    return()
  endif()
  foreach(profile cpu gpu)
    add_test(NAME ${name}.${profile} COMMAND test-${name})
    set_tests_properties(${name}.${profile} PROPERTIES ENVIRONMENT TALWEG_PROFILE=${profile})
  endforeach()
endfunction()

# ./run makes this environment. A build without one leaves the Python tests out.
set(python ${PROJECT_BINARY_DIR}/venv/bin/python)

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
list(FILTER suites EXCLUDE REGEX "/reference/CMakeLists.txt$")
foreach(suite IN LISTS suites)
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
