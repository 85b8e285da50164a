# What the host decides is tested once, and what the kernels decide in both profiles.
talweg_test(api SOURCES api.c specs.c groups.c tensors.c arguments.c capacity.c lifetime.c
                        own_rules.c ONCE LIBRARIES Threads::Threads)
talweg_test(interop SOURCES interop.c queue.c binding.c growth.c guard.c)

set(locales ${CMAKE_CURRENT_BINARY_DIR})
target_compile_definitions(test-api PRIVATE LOCALE_DIR="${locales}")
if(EXISTS /usr/share/i18n/locales/de_DE)
  target_compile_definitions(test-api PRIVATE HAS_COMMA_LOCALE)
  add_test(NAME api.locale COMMAND localedef -i de_DE -f ISO-8859-1 ${locales}/comma)
  set_tests_properties(api.locale PROPERTIES FIXTURES_SETUP comma_locale)
  set_tests_properties(api PROPERTIES FIXTURES_REQUIRED comma_locale)
endif()

# The manual's example is cut out of its page and compiled into the test.
set(page ${PROJECT_SOURCE_DIR}/docs/custom-rules.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} text)
string(REGEX MATCH "```c\n([^`]*)```" example "${text}")
file(CONFIGURE OUTPUT manual_rule.inc CONTENT "@CMAKE_MATCH_1@" @ONLY)
target_include_directories(test-api PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
