foreach(name conversions masters)
  talweg_test(formats-${name} SOURCES ${name}.c narrow.c)
endforeach()
talweg_test(formats-state SOURCES state.c)
talweg_test(formats-q4 SOURCES q4.c)
talweg_test(formats-rounding SOURCES rounding.c narrow.c ONCE SLOW)
talweg_test(formats-memory SOURCES memory.c LIBRARIES ${CMAKE_DL_LIBS} ONCE)

# Compiles every rule four times.
talweg_test(formats-rules SOURCES rules.c ONCE)
set_tests_properties(formats-rules PROPERTIES LABELS check)
