add_test(NAME subproject COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/subproject.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(subproject PROPERTIES LABELS check
                                           ENVIRONMENT "CMAKE_GENERATOR=${CMAKE_GENERATOR}")
