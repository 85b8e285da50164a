# How Talweg's sources are compiled. All of this holds in its own folders alone, and comes after a
# parent project's flags.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
# Files have private names in common.
set(CMAKE_UNITY_BUILD OFF)

get_directory_property(definitions COMPILE_DEFINITIONS)
list(FILTER definitions EXCLUDE REGEX "^(CL_TARGET_OPENCL_VERSION|_XOPEN_SOURCE)")
set_directory_properties(PROPERTIES COMPILE_DEFINITIONS "${definitions}")
add_compile_definitions(CL_TARGET_OPENCL_VERSION=120)
if(WIN32)
  add_compile_definitions(_CRT_SECURE_NO_WARNINGS _CRT_NONSTDC_NO_WARNINGS)
elseif(APPLE)
  add_compile_definitions(CL_SILENCE_DEPRECATION)
else()
  add_compile_definitions(_XOPEN_SOURCE=700)
endif()
if(MINGW)
  # Thread-local variables would otherwise need one more DLL beside the program.
  add_link_options(-static-libgcc)
endif()

# The checks for NaN and infinity would vanish under fast math, and fused products would make the
# host's rounding depend on its processor.
if(MSVC)
  set(exact_math /fp:precise)
  add_compile_options(/utf-8)
  if(CMAKE_C_COMPILER_ID STREQUAL MSVC)
    add_compile_options(/experimental:c11atomics)
  endif()
else()
  set(exact_math -fno-fast-math -ffp-contract=off)
  if(top_level)
    add_compile_options(-Wall -Wextra -Wpedantic -Wshadow)
  else()
    # A parent's warnings, often errors, are meant for its own code.
    add_compile_options(-w)
  endif()
  # Tables name only the fields that they use.
  add_compile_options(-Wno-missing-field-initializers)
endif()
add_compile_options(${exact_math})
