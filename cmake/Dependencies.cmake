# The library needs OpenCL, Jansson and xxHash. What lacks any other dependency is left out.
include(${CMAKE_CURRENT_LIST_DIR}/Find.cmake)

function(talweg_leave_out what missing)
  if(TALWEG_REQUIRE_ALL)
    message(FATAL_ERROR "There is no ${missing} for ${what}. Install it, or run cmake yourself with "
                        "-DTALWEG_REQUIRE_ALL=OFF to leave that out.")
  endif()
  message(STATUS "Talweg: without ${missing}, leaving out ${what}")
endfunction()

# talweg_can_build(OUT WHAT TARGET...) says whether all the targets exist, and else leaves WHAT out.
function(talweg_can_build out what)
  set(${out} ON PARENT_SCOPE)
  foreach(target IN LISTS ARGN)
    if(NOT TARGET ${target})
      string(REGEX REPLACE "^Talweg::|::.*" "" missing ${target})
      talweg_leave_out("${what}" ${missing})
      set(${out} OFF PARENT_SCOPE)
      return()
    endif()
  endforeach()
endfunction()

# The same, for all the rest of the calling file.
macro(talweg_needs what)
  talweg_can_build(possible "${what}" ${ARGN})
  if(NOT possible)
    return()
  endif()
endmacro()

if(NOT TARGET OpenCL::OpenCL)
  find_package(OpenCL REQUIRED)
endif()
find_package(Threads REQUIRED)
talweg_find_libraries(${TALWEG_CLBLAST})
foreach(name Jansson xxHash)
  if(NOT TARGET Talweg::${name})
    message(FATAL_ERROR "Talweg needs ${name}, and found neither its CMake package nor its "
                        "pkg-config file. Install it, or add its folder to CMAKE_PREFIX_PATH.")
  endif()
endforeach()
if(TALWEG_MPI)
  find_package(MPI QUIET COMPONENTS C)
endif()
