# The benchmark uses this too, and it needs no test framework.
if(NOT MSVC)
  add_subdirectory(reference)
endif()

# Most tests lean on Linux: its loader's layers, its linker, and fork.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
  list(TRANSFORM suites REPLACE "/CMakeLists.txt$" "")
  list(FILTER suites EXCLUDE REGEX "/(reference|suite|windows)$")
  list(APPEND suites suite)
  include(drivers.cmake)
elseif(MINGW)
  set(suites checkpoint rules windows)
  # Check declares its messages for a printf from before C99.
  add_compile_options(-Wno-format)
else()
  talweg_leave_out("the tests" "Linux or MinGW")
  return()
endif()

talweg_find(Check check check Check::checkShared Check::check)
talweg_needs("the tests" Talweg::Check)

file(GLOB support CONFIGURE_DEPENDS support/*.c)
if(WIN32)
  list(FILTER support EXCLUDE REGEX "/(list|manual)\\.c$")
endif()
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_compile_definitions(test_support PUBLIC TESTS_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
                                               VENDORS="${vendors}")
target_link_libraries(test_support PUBLIC Talweg::talweg Talweg::Check Threads::Threads m
                                          ${CMAKE_DL_LIBS})
if(TARGET Talweg::CLBlast)
  target_compile_definitions(test_support PRIVATE WITH_CLBLAST)
endif()

# talweg_test(NAME SOURCES file... [LIBRARIES lib...] [ONCE [SLOW]] [LARGE]) builds test-NAME, and
# runs it in both launch profiles, or with ONCE in the device's own. ./run test leaves a SLOW one to
# ./run check. With LARGE, ./run check large runs the cases that have that tag.
function(talweg_test name)
  cmake_parse_arguments(PARSE_ARGV 1 test "ONCE;SLOW;LARGE" "" "SOURCES;LIBRARIES")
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
  if(test_LARGE)
    add_test(NAME ${name}.large COMMAND test-${name} CONFIGURATIONS large)
    set_tests_properties(${name}.large PROPERTIES LABELS large ENVIRONMENT CK_INCLUDE_TAGS=large)
  endif()
  if(test_ONCE)
    add_test(NAME ${name} COMMAND test-${name})
    if(test_SLOW)
      set_tests_properties(${name} PROPERTIES LABELS slow)
    endif()
    return()
  endif()
  foreach(profile cpu gpu)
    add_test(NAME ${name}.${profile} COMMAND test-${name})
    set_tests_properties(${name}.${profile} PROPERTIES ENVIRONMENT TALWEG_PROFILE=${profile})
  endforeach()
  set_property(GLOBAL APPEND PROPERTY talweg_twins ${name})
endfunction()

# ./run test makes this environment. The builds of lint and the sanitizers need none.
set(python ${PROJECT_BINARY_DIR}/venv/bin/python)
if(NOT EXISTS ${python})
  message(STATUS "Talweg: without ${python}, leaving out the Python tests")
endif()

foreach(suite IN LISTS suites)
  add_subdirectory(${suite})
endforeach()
