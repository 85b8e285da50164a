foreach(name conversions masters)
  talweg_test(formats-${name} SOURCES ${name}.c narrow.c)
endforeach()
talweg_test(formats-state SOURCES state.c)
talweg_test(formats-q4 SOURCES q4.c)
talweg_test(formats-rounding SOURCES rounding.c narrow.c ONCE SLOW)
talweg_test(formats-memory SOURCES memory.c LIBRARIES ${CMAKE_DL_LIBS} ONCE)

# These compile every rule four times, and share those kernels.
talweg_test(formats-rules SOURCES rules.c ONCE)
talweg_test(formats-noise SOURCES noise.c ONCE)
set_tests_properties(formats-rules formats-noise PROPERTIES LABELS check)
set_tests_properties(formats-noise PROPERTIES DEPENDS formats-rules)
