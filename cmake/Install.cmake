include(CMakePackageConfigHelpers)
include(GNUInstallDirs)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Talweg)

# Each library is a component of the package, so that using one needs only its own dependencies.
function(talweg_install_library target component)
  install(TARGETS ${target} EXPORT Talweg-${component}
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(EXPORT Talweg-${component} NAMESPACE Talweg::
          DESTINATION ${package_folder})
endfunction()

talweg_install_library(talweg shared)
talweg_install_library(talweg_static static)
install(DIRECTORY include/talweg TYPE INCLUDE PATTERN mpi.h EXCLUDE)
set(pkg_config_files talweg.pc)
if(TARGET talweg_mpi)
  talweg_install_library(talweg_mpi mpi)
  install(FILES include/talweg/mpi.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/talweg)
  list(APPEND pkg_config_files talweg-mpi.pc)
endif()

get_directory_property(with_clblast DIRECTORY host DEFINITION with_clblast)
configure_file(cmake/TalwegConfig.cmake.in TalwegConfig.cmake @ONLY)
write_basic_package_version_file(TalwegConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/Find.cmake ${PROJECT_BINARY_DIR}/TalwegConfig.cmake
              ${PROJECT_BINARY_DIR}/TalwegConfigVersion.cmake
        DESTINATION ${package_folder})

# These hold relative paths, so that they are right under `cmake --install --prefix` too.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
set(opencl_flags -lOpenCL)
set(system_flags "-pthread -lm")
if(APPLE AND OpenCL_LIBRARY MATCHES "\\.framework")
  set(opencl_flags "-framework OpenCL")
elseif(WIN32)
  set(system_flags -ladvapi32)
endif()
set(private_modules "jansson libxxhash")
if(with_clblast)
  string(APPEND private_modules " clblast")
endif()
list(TRANSFORM MPI_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE mpi_flags)
list(JOIN mpi_flags " " mpi_flags)
list(JOIN MPI_C_LIBRARIES " " mpi_libraries)
foreach(name IN LISTS pkg_config_files)
  configure_file(cmake/${name}.in ${name} @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${name} DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endforeach()
