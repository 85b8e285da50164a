add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install.sh ${PROJECT_SOURCE_DIR}
                              ${PROJECT_BINARY_DIR} ${CMAKE_INSTALL_LIBDIR})
set_tests_properties(
  install PROPERTIES LABELS outside
                     ENVIRONMENT "CC=${CMAKE_C_COMPILER};CMAKE_GENERATOR=${CMAKE_GENERATOR}")

if(TARGET talweg_mpi)
  # So that clang-tidy knows its flags.
  add_library(install_consumer OBJECT consumer/sharded.c)
  target_link_libraries(install_consumer PRIVATE Talweg::mpi)
endif()

add_test(NAME quickstart COMMAND talweg-quickstart)
set_tests_properties(quickstart PROPERTIES PASS_REGULAR_EXPRESSION "a = 3\\.000, b = -2\\.000\n$")

add_test(NAME on-device COMMAND talweg-on-device)
set_tests_properties(on-device PROPERTIES PASS_REGULAR_EXPRESSION
                                          "y = 1\\.000 -2\\.000 x \\+0\\.500 x\\^2 \\+3\\.000 x\\^3\n$")

set(excerpts ${CMAKE_CURRENT_SOURCE_DIR}/excerpts.sh)
add_test(NAME readme COMMAND ${excerpts} README.md examples/quickstart.c)
add_test(NAME tutorial COMMAND ${excerpts} docs/tutorials/c.md examples/on_device.c)
set_tests_properties(readme tutorial PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
