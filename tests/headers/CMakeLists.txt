if(CMAKE_CROSSCOMPILING)
  return()
endif()
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  add_library(C++::compiler INTERFACE IMPORTED)
else()
  # CMake would remember that there is none, even once one is installed.
  unset(CMAKE_CXX_COMPILER CACHE)
  talweg_leave_out("the headers' tests" "C++ compiler")
endif()
talweg_needs("the tests of the headers" C++::compiler)

enable_language(CXX)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS ${CMAKE_C_FLAGS}) # those of the sanitizers and of lint

talweg_test(cpp SOURCES handles.cpp ONCE)
target_compile_definitions(test-cpp PRIVATE PROJECT_VERSION="${PROJECT_VERSION}")

set(include ${PROJECT_SOURCE_DIR}/include)
set(others ${OpenCL_INCLUDE_DIRS} ${MPI_C_INCLUDE_DIRS})
list(REMOVE_ITEM others ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
list(TRANSFORM others PREPEND -isystem)

add_test(NAME headers COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers.sh ${include} some ${others})
add_test(NAME headers.all COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/headers.sh ${include} all ${others})
set(compilers CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
set_tests_properties(headers PROPERTIES LABELS outside ENVIRONMENT "${compilers}")
set_tests_properties(headers.all PROPERTIES LABELS check ENVIRONMENT "${compilers}")

if(EXISTS ${python} AND TARGET Talweg::mpi)
  add_test(NAME snippets COMMAND ${python} ${CMAKE_CURRENT_SOURCE_DIR}/snippets.py
                                 -I${include} ${others})
  set_tests_properties(snippets PROPERTIES LABELS outside ENVIRONMENT "${compilers}")
endif()
