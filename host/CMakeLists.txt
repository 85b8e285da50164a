file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/host/mpi/[^/]*$")
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cl
     ${PROJECT_SOURCE_DIR}/kernels/*.h)

add_library(talweg_objects OBJECT ${sources})
talweg_embed(talweg_objects talweg_kernels tw_source_ ${PROJECT_SOURCE_DIR}/kernels ${kernels})
set_target_properties(talweg_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                C_VISIBILITY_PRESET hidden)
target_include_directories(talweg_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .
                                                 ${PROJECT_SOURCE_DIR}/kernels)
set(dependencies Threads::Threads PkgConfig::CLBlast PkgConfig::Jansson PkgConfig::xxHash m)
target_link_libraries(talweg_objects PUBLIC OpenCL::OpenCL ${dependencies})

add_library(talweg SHARED)
add_library(Talweg::talweg ALIAS talweg)
set_target_properties(talweg PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${talweg_soversion})
target_include_directories(talweg PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(talweg PUBLIC OpenCL::OpenCL PRIVATE talweg_objects)

# An archive shows even hidden symbols to the linker, unless they are local to a single object.
add_custom_command(
  OUTPUT talweg.o
  COMMAND ${CMAKE_LINKER} -r -o talweg.o $<TARGET_OBJECTS:talweg_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden talweg.o
  DEPENDS talweg_objects $<TARGET_OBJECTS:talweg_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(talweg_static STATIC talweg.o)
add_library(Talweg::talweg_static ALIAS talweg_static)
set_target_properties(talweg_static PROPERTIES OUTPUT_NAME talweg LINKER_LANGUAGE C)
target_include_directories(talweg_static PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(talweg_static PUBLIC OpenCL::OpenCL PRIVATE ${dependencies})
# Whatever has built one program can then be installed.
add_dependencies(talweg talweg_static)

if(MPI_C_FOUND)
  add_library(talweg_mpi SHARED mpi/transport.c)
  add_library(Talweg::mpi ALIAS talweg_mpi)
  set_target_properties(
    talweg_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${talweg_soversion}
                          EXPORT_NAME mpi C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
  target_link_libraries(talweg_mpi PUBLIC talweg MPI::MPI_C)
endif()
