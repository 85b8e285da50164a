include(CMakePackageConfigHelpers)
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
install(DIRECTORY include/talweg TYPE INCLUDE)

write_basic_package_version_file(TalwegConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/TalwegConfig.cmake ${PROJECT_BINARY_DIR}/TalwegConfigVersion.cmake
        DESTINATION ${package_folder})

# talweg.pc holds relative paths, so that it is right under `cmake --install --prefix` too.
file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR}
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/talweg.pc.in talweg.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/talweg.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
