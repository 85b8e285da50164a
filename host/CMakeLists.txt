file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
if(WIN32)
  list(FILTER sources EXCLUDE REGEX "/host/(mpi|base/posix)/[^/]*$")
else()
  list(FILTER sources EXCLUDE REGEX "/host/(mpi|base/windows)/[^/]*$")
endif()
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cl
     ${PROJECT_SOURCE_DIR}/kernels/*.h)

# Only a file's own options come after those of the targets in a parent's link_libraries.
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${exact_math}")

set(definitions "")
set(dependencies Talweg::Jansson Talweg::xxHash)
if(UNIX)
  list(APPEND dependencies Threads::Threads m)
else()
  list(APPEND dependencies advapi32)
endif()
talweg_can_build(with_clblast talweg_tune_clblast Talweg::CLBlast)
if(with_clblast)
  list(APPEND definitions TW_WITH_CLBLAST)
  list(APPEND dependencies Talweg::CLBlast)
endif()
set(folders ${PROJECT_SOURCE_DIR}/include . ${PROJECT_SOURCE_DIR}/kernels)

add_library(talweg_objects OBJECT ${sources})
talweg_embed(talweg_objects talweg_kernels tw_source_ ${PROJECT_SOURCE_DIR}/kernels ${kernels})
set_target_properties(talweg_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                C_VISIBILITY_PRESET hidden)
target_compile_definitions(talweg_objects PRIVATE ${definitions} TALWEG_EXPORTS)
target_include_directories(talweg_objects BEFORE PUBLIC ${folders})
target_link_libraries(talweg_objects PUBLIC OpenCL::OpenCL ${dependencies})

add_library(talweg SHARED)
target_link_libraries(talweg PRIVATE talweg_objects)
set_target_properties(talweg PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${talweg_soversion})

add_library(talweg_static STATIC)
if(CMAKE_EXECUTABLE_FORMAT STREQUAL ELF)
  # An archive shows even hidden symbols to the linker, unless they are local to a single object.
  # Joining them takes machine code, which link-time optimization would put off.
  target_compile_options(talweg_objects PRIVATE -fno-lto)
  add_custom_command(
    OUTPUT talweg.o
    COMMAND ${CMAKE_LINKER} -r -o talweg.o $<TARGET_OBJECTS:talweg_objects>
    COMMAND ${CMAKE_OBJCOPY} --localize-hidden talweg.o
    DEPENDS talweg_objects $<TARGET_OBJECTS:talweg_objects>
    COMMAND_EXPAND_LISTS VERBATIM)
  target_sources(talweg_static PRIVATE talweg.o)
else()
  # Compiled again, since a DLL's objects would make every program that links them export Talweg.
  target_sources(talweg_static PRIVATE $<TARGET_PROPERTY:talweg_objects,SOURCES>)
  target_include_directories(talweg_static BEFORE PRIVATE
                             $<TARGET_PROPERTY:talweg_objects,INCLUDE_DIRECTORIES>)
  target_compile_definitions(talweg_static PRIVATE ${definitions} PUBLIC TALWEG_STATIC)
  set_target_properties(talweg_static PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                 C_VISIBILITY_PRESET hidden)
  add_dependencies(talweg_static talweg_objects)
endif()
target_link_libraries(talweg_static PRIVATE ${dependencies})
set_target_properties(talweg_static PROPERTIES LINKER_LANGUAGE C)
# With MSVC, talweg.lib is the DLL's import library.
if(NOT MSVC)
  set_target_properties(talweg_static PROPERTIES OUTPUT_NAME talweg)
endif()

foreach(library talweg talweg_static)
  add_library(Talweg::${library} ALIAS ${library})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  target_link_libraries(${library} PUBLIC OpenCL::OpenCL)
endforeach()
if(TALWEG_INSTALL)
  # Whatever has built one program can then be installed.
  add_dependencies(talweg talweg_static)
else()
  set_target_properties(talweg_static PROPERTIES EXCLUDE_FROM_ALL ON)
endif()

if(TALWEG_MPI AND NOT MPI_C_FOUND)
  talweg_leave_out("libtalweg_mpi and training on several ranks" MPI)
elseif(TALWEG_MPI)
  add_library(talweg_mpi SHARED mpi/transport.c)
  add_library(Talweg::mpi ALIAS talweg_mpi)
  set_target_properties(
    talweg_mpi PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${talweg_soversion}
                          EXPORT_NAME mpi C_VISIBILITY_PRESET hidden DEFINE_SYMBOL TALWEG_MPI_EXPORTS
                          INSTALL_RPATH $<IF:$<PLATFORM_ID:Darwin>,@loader_path,$ORIGIN>)
  target_link_libraries(talweg_mpi PUBLIC talweg MPI::MPI_C)
endif()
