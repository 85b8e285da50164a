if(NOT EXISTS ${python})
  return()
endif()

add_test(NAME python COMMAND ${python} -m pytest)
add_test(NAME python.exhaustive COMMAND ${python} -m pytest -m exhaustive)
set_tests_properties(python python.exhaustive PROPERTIES WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                     ENVIRONMENT TALWEG_LIBRARY=$<TARGET_FILE:talweg>)

add_test(NAME python.git
         COMMAND ${PROJECT_SOURCE_DIR}/tests/install/git.sh ${python} ${PROJECT_SOURCE_DIR})
set_tests_properties(python PROPERTIES LABELS outside)
set_tests_properties(python.exhaustive python.git PROPERTIES LABELS check)
