foreach(name conversions masters)
  talweg_test(formats-${name} SOURCES ${name}.c narrow.c)
endforeach()
talweg_test(formats-state SOURCES state.c)
talweg_test(formats-q4 SOURCES q4.c)
talweg_test(formats-rounding SOURCES rounding.c narrow.c ONCE SLOW)
talweg_test(formats-memory SOURCES memory.c LIBRARIES ${CMAKE_DL_LIBS} ONCE)

# Quantised state has code for AVX2 alone, which PoCL would not choose on a processor with AVX-512.
file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512bw LIMIT_COUNT 1)
if(has_avx512)
  set(as_avx2 TALWEG_PROFILE=cpu POCL_LLVM_CPU_NAME=haswell POCL_KERNELLIB_NAME=avx2)
  foreach(name state q4)
    add_test(NAME formats-${name}.avx2 COMMAND test-formats-${name})
    set_tests_properties(formats-${name}.avx2 PROPERTIES LABELS slow ENVIRONMENT "${as_avx2}")
  endforeach()
endif()

# These compile every rule four times, and share those kernels.
talweg_test(formats-rules SOURCES rules.c ONCE)
talweg_test(formats-noise SOURCES noise.c ONCE)
set_tests_properties(formats-rules formats-noise PROPERTIES LABELS check)
set_tests_properties(formats-noise PROPERTIES DEPENDS formats-rules)
