# find_package(Talweg) gives Talweg::talweg, the shared library.
# find_package(Talweg COMPONENTS static) also gives Talweg::talweg_static.
# find_package(Talweg COMPONENTS mpi) also gives Talweg::mpi.
include(CMakeFindDependencyMacro)
find_dependency(OpenCL)
include(${CMAKE_CURRENT_LIST_DIR}/Talweg-shared.cmake)

if("static" IN_LIST Talweg_FIND_COMPONENTS)
  find_dependency(Threads)
  find_dependency(PkgConfig)
  pkg_check_modules(CLBlast REQUIRED IMPORTED_TARGET clblast)
  pkg_check_modules(Jansson REQUIRED IMPORTED_TARGET jansson)
  pkg_check_modules(xxHash REQUIRED IMPORTED_TARGET libxxhash)
endif()

if("mpi" IN_LIST Talweg_FIND_COMPONENTS AND EXISTS ${CMAKE_CURRENT_LIST_DIR}/Talweg-mpi.cmake)
  find_dependency(MPI COMPONENTS C)
endif()

foreach(component IN LISTS Talweg_FIND_COMPONENTS)
  include(${CMAKE_CURRENT_LIST_DIR}/Talweg-${component}.cmake OPTIONAL
          RESULT_VARIABLE Talweg_${component}_FOUND)
  if(NOT Talweg_${component}_FOUND AND Talweg_FIND_REQUIRED_${component})
    set(Talweg_FOUND FALSE)
    set(Talweg_NOT_FOUND_MESSAGE "This installation of Talweg has no component \"${component}\".")
  endif()
endforeach()
